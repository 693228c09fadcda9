"""How the readers tell a user what is wrong, and what settles it."""

import difflib
import unicodedata
from collections.abc import Iterable


class DataError(ValueError):
    """Data that is broken, ambiguous or too large. The message names the cause and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class DataWarning(UserWarning):
    """A choice that `load` made for you, or a part of the file that it left out."""


def printable(text: str) -> str:
    """Escapes the characters that a terminal would obey rather than show.

    Args:
        text: A user's text, such as a column name.

    Example:
        >>> printable("two\\nlines")
        'two\\\\nlines'
    """
    return "".join(ascii(char)[1:-1] if _is_control(char) else char for char in text)


def _is_control(char: str) -> bool:
    is_joiner = char in "\u200c\u200d"  # part of Persian words and of emoji
    return unicodedata.category(char) in ("Cc", "Cf", "Cs", "Zl", "Zp") and not is_joiner


def quote(text: object) -> str:
    """A user's text for a message: in quotes, and cut short when it is long."""
    text = str(text)
    return f"'{text if len(text) <= 60 else text[:57] + '...'}'"


def listing(names: Iterable[object], most: int = 12) -> str:
    """Quotes the first few names and counts the rest."""
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quote, names[:most])) + rest


def counted(number: int, noun: str) -> str:
    """'1 row', '2 rows'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def option(keyword: str, value: str | int | list[str]) -> str:
    """An option as it is typed on the command line and in Python."""
    shown = str(value[0] if isinstance(value, list) else value)
    if not shown.replace("-", "").replace("_", "").isalnum():
        shown = f"'{shown}'"
    return f"--{keyword.replace('_', '-')} {shown} ({keyword}={value!r})"


def suggestion(name: str, known: Iterable[str]) -> str:
    """' Did you mean ...?' when a known name is near `name`, and otherwise nothing."""
    spellings = {other.casefold(): other for other in known}
    near = difflib.get_close_matches(name.casefold(), spellings, n=1)
    return f" Did you mean {quote(spellings[near[0]])}?" if near else ""
