"""Words and numbers for people."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence

# Controls, lone surrogates, line and paragraph separators.
_INVISIBLE = {"Cc", "Cs", "Zl", "Zp"}
_DIRECTION_OVERRIDES = {chr(code) for code in (*range(0x202A, 0x202F), *range(0x2066, 0x206A))}


def printable(text: str) -> str:
    """Spell out the characters that would act on a terminal or a page instead of showing."""
    return "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in _INVISIBLE or character in _DIRECTION_OVERRIDES
        else character
        for character in text
    )


def shortened(text: str, width: int) -> str:
    """Cut the middle out of a long label: names often differ only at their ends."""
    if len(text) <= width:
        return text
    head = width // 2
    return f"{text[:head]}…{text[head + 1 - width :]}"


def listed(items: Sequence[str]) -> str:
    """`a`, `a and b`, `a, b and c`."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def counted(number: int, noun: str, plural: str = "") -> str:
    """`1 seed`, `1,000 seeds`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A question to append to an error, if a known name is near `name`."""
    near = difflib.get_close_matches(name.lower(), list(known), n=1)
    return f" Did you mean {near[0]}?" if near else ""


def p_value(p: float) -> str:
    """A p-value, never shown as 0, and with enough digits to tell 0.049 from 0.054."""
    return "<0.001" if p < 0.001 else f"{p:.3f}" if p < 0.1 else f"{p:.2f}"
