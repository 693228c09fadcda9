"""Telling a closing total or footnote from a last row of data, such as a total knee replacement."""

import contextlib
import math
import re

from ..options import Options
from ..table import fold
from .header import looks_numeric

_TOTAL = re.compile(r"(grand )?totals?|summe|gesamt|totale|totaal", re.IGNORECASE)
_STATISTIC = re.compile(r"sum|average|mean", re.IGNORECASE)
_NEAR = 9  # rows above, in which a footer's first word does not occur
_MANY = 100  # rows above, which may then be a sample of a longer file


def is_footer(row: list[str], above: list[list[str]], names: list[str], options: Options) -> bool:
    """Whether a table's last row is no example. `above` holds its first and its last other rows.

    A row to predict must show that it is none, since a spare prediction does less harm than a
    lost one.
    """
    j, opener = next((j, cell.strip()) for j, cell in enumerate(row) if cell.strip())
    if any(other[j : j + 1] == [row[j]] for other in above[-_NEAR:]):
        return False
    columns = [
        [r[k].strip() for r in above if k < len(r) and r[k].strip()] for k in range(len(row))
    ]
    rest = {k: cell.strip() for k, cell in enumerate(row) if k > j and cell.strip()}
    word = opener.removesuffix(":")
    is_total = bool(_TOTAL.fullmatch(word))
    if not is_total and not (_STATISTIC.fullmatch(word) and all(map(looks_numeric, rest.values()))):
        is_remark = opener.startswith(("#", "*", "```")) or ": " in opener or opener.count(" ") > 2
        is_only_input = j < len(names) and options.expected == {fold(names[j])}
        return is_remark and not rest and not (is_only_input and _is_text(columns[j]))
    if not rest or not _is_text(columns[j]):
        return True
    sums = [
        _is_summary(cell, columns[k], is_total) for k, cell in rest.items() if looks_numeric(cell)
    ]
    if 2 * sum(sums) > len(sums):
        return True
    has_gap = any(not row[k].strip() and _is_text(columns[k]) for k in range(len(row)))
    return not options.in_parts and (has_gap or len(row) < len(names))


def _is_text(cells: list[str]) -> bool:
    return 2 * sum(map(looks_numeric, cells)) < len(cells)


def _is_summary(cell: str, above: list[str], is_total: bool) -> bool:
    """Whether a number is the sum or the mean of those above it, as far as they show."""
    for mark in ".,":
        with contextlib.suppress(ValueError, ZeroDivisionError):
            value, *others = (_number(each, mark) for each in (cell, *filter(looks_numeric, above)))
            if len(others) > _MANY and abs(value) > 3 * max(map(abs, others)):
                return True
            exact = [sum(others)] + [sum(others) / len(others)] * (not is_total)
            if any(math.isclose(value, each, rel_tol=0.002) for each in exact):
                return True
    return False


def _number(cell: str, mark: str) -> float:
    return float(re.sub(rf"[^-\deE{mark}]", "", cell.replace("−", "-")).replace(",", "."))
