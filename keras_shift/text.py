"""Users' text and numbers in messages."""

import difflib
import unicodedata
from collections.abc import Callable, Iterable


def printable(text: str) -> str:
    """Escapes the characters that a terminal or a page would obey rather than show.

    Example:
        >>> printable("two\\nlines")
        'two\\\\nlines'
    """
    if text.isprintable():
        return text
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


def counted(number: int, noun: str, plural: str = "") -> str:
    """'1 row', '1,000 rows'."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def suggestion(name: str, known: Iterable[str], shown: Callable[[str], str] = quote) -> str:
    """' Did you mean ...?' when a known name is near `name`, and otherwise nothing."""
    spellings = {other.casefold(): other for other in known}
    near = difflib.get_close_matches(name.casefold(), spellings, n=1)
    return f" Did you mean {shown(spellings[near[0]])}?" if near else ""
