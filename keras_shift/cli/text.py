"""Words and numbers for people."""

import re
from collections.abc import Collection, Iterable, Sequence

from keras_shift.text import counted as counted
from keras_shift.text import listing as listing
from keras_shift.text import printable, suggestion

_NUMBER_OR_SIGN = re.compile(r"[-+]?(\d*[.,]?\d+([eE][-+]?\d+)?)?")
# Where the list separator is a semicolon, a spreadsheet starts a new cell after each.
_FORMULA = re.compile(r'(^|;)([ "]*[-+=@])')


def shortened(text: str, width: int) -> str:
    """Cut the middle out of a long label: names often differ only at their ends."""
    if len(text) <= width:
        return text
    head = width // 2
    return f"{text[:head]}…{text[head + 1 - width :]}"


def listed(items: Sequence[str], conjunction: str = "and") -> str:
    """`a`, `a and b`, `a, b and c`."""
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A question to append to an error, if one of our own names is near `name`."""
    return suggestion(name, known, shown=str)


def require_known(names: Iterable[str], known: Collection[str], noun: str) -> None:
    for name in names:
        if name not in known:
            raise ValueError(
                f"there is no {noun} {name!r}.{did_you_mean(name, known)} "
                f"The {noun}s are {', '.join(known)}."
            )


def for_spreadsheets(text: str) -> str:
    """Keep a spreadsheet from running text as a formula, by starting it with an apostrophe."""
    if _NUMBER_OR_SIGN.fullmatch(text):
        return text
    return _FORMULA.sub(r"\1'\2", printable(text))


def p_value(p: float) -> str:
    """A p-value, never shown as 0, and with enough digits to tell 0.049 from 0.054."""
    return "<0.001" if p < 0.001 else f"{p:.3f}" if p < 0.1 else f"{p:.2f}"
