"""Words and numbers for people."""

import difflib
from collections.abc import Iterable, Sequence

from .shared import text as _library

counted, printable = _library.counted, _library.printable


def shortened(text: str, width: int) -> str:
    """Cut the middle out of a long label: names often differ only at their ends."""
    if len(text) <= width:
        return text
    head = width // 2
    return f"{text[:head]}…{text[head + 1 - width :]}"


def listed(items: Sequence[str]) -> str:
    """`a`, `a and b`, `a, b and c`."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A question to append to an error, if a known name is near `name`."""
    near = difflib.get_close_matches(name.lower(), list(known), n=1)
    return f" Did you mean {near[0]}?" if near else ""


def p_value(p: float) -> str:
    """A p-value, never shown as 0, and with enough digits to tell 0.049 from 0.054."""
    return "<0.001" if p < 0.001 else f"{p:.3f}" if p < 0.1 else f"{p:.2f}"
