"""Telling a table's header from the titles above it and the data below it."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

from ..table import MISSING, NO_NUMBER, fold

_NUMBER = re.compile(r"[-+−(]?[$€£¥]?\s?[-−]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?\s?[-)%$€£¥]?")  # noqa: RUF001
_UNIT = re.compile(r"[-–]?|\(.*\)|\[.*\]")
_VOTERS = 200


def looks_numeric(cell: str) -> bool:
    """Whether a cell could be a number in any notation."""
    return _NUMBER.fullmatch(cell.strip()) is not None


class Opening:
    """The first rows of a table, judged against the later of them, which are surely data."""

    def __init__(self, rows: Sequence[Sequence[object]]) -> None:
        self.rows = [[str(cell).strip() for cell in row] for row in rows]
        body = self.rows[len(rows) // 2 :]
        self.used = sorted({j for row in body for j, cell in enumerate(row) if cell})
        self.numeric: list[int] = []
        self.nominal: list[int] = []
        for j in sorted({*self.used[:_VOTERS], *self.used[-1:]}):
            cells = [_at(row, j) for row in body if _has_value(_at(row, j))]
            if 2 * sum(map(looks_numeric, cells)) > len(cells):
                self.numeric.append(j)
            elif cells and 2 * len(set(cells)) <= len(cells):
                self.nominal.append(j)

    def find_header(self, wanted: set[str]) -> tuple[int, bool]:
        """The position of the table's first row, and whether that row is a header.

        `wanted` holds the folded names of columns that the user has asked for.
        """
        for i, row in enumerate(self.rows if wanted else ()):
            is_named = wanted <= set(map(fold, row)) and self._filled(row) >= len(self.used) - 1
            if is_named and not self._is_title(row) and not self._is_data(row):
                return i, True
        first = next((i for i, row in enumerate(self.rows) if self._is_data(row)), len(self.rows))
        above = [i for i in range(first) if not self._is_title(self.rows[i])]
        best = max(above, key=lambda i: self._fullness(self.rows[i]), default=None)
        is_full = best is not None and self._fullness(self.rows[best]) == (True, len(self.used))
        if not is_full and first < len(self.rows) - 1 and self._is_numbering(self.rows[first]):
            return first, True
        if best is not None:
            return best, True
        return (first, False) if first < len(self.rows) else (0, True)

    def row_with(self, names: frozenset[str]) -> int | None:
        """The position of the first row that has most of these folded names, if one has."""
        found = (len(names.intersection(map(fold, row))) for row in self.rows if names)
        return next((i for i, count in enumerate(found) if 2 * count > len(names)), None)

    def has_numbers(self, position: int) -> bool:
        """Whether a row has a number in most of the numeric columns."""
        row = self.rows[position]
        return 2 * sum(looks_numeric(_at(row, j)) for j in self.numeric) > len(self.numeric)

    def is_units(self, position: int) -> bool:
        """Whether a row gives the numeric columns' units, and says nothing in the others."""
        row = self.rows[position]
        units = [_at(row, j) for j in self.numeric]
        others = [cell for j, cell in enumerate(row[:_VOTERS]) if j not in self.numeric]
        return (
            sum(unit not in MISSING for unit in units) >= min(2, len(units)) > 0
            and not any(map(looks_numeric, units))
            and all(map(_UNIT.fullmatch, others))
            and (bool(others) or not all(units) or all(map(_UNIT.fullmatch, units)))
        )

    def _filled(self, row: list[str]) -> int:
        return sum(map(bool, row))

    def _fullness(self, row: list[str]) -> tuple[bool, int]:
        # An index column has no name, which must not count against the header.
        unnamed_index = not _at(row, self.used[0])
        return not row[0].startswith("# "), min(self._filled(row) + unnamed_index, len(self.used))

    def _is_title(self, row: list[str]) -> bool:
        return 2 * self._fullness(row)[1] <= len(self.used)

    def _recurs(self, row: list[str], j: int) -> bool:
        cell = fold(_at(row, j))
        return any(other != row and fold(_at(other, j)) == cell for other in self.rows)

    def _is_data(self, row: list[str]) -> bool:
        votes = Counter(looks_numeric(_at(row, j)) for j in self.numeric if _has_value(_at(row, j)))
        votes.update(self._recurs(row, j) for j in self.nominal if _has_value(_at(row, j)))
        return votes[True] > votes[False] and 2 * self._filled(row) > len(self.used)

    def _is_numbering(self, row: list[str]) -> bool:
        """Whether a row of numbers names its columns: 0, 1, 2, or years, or wavelengths."""
        if any(self._recurs(row, j) for j in self.nominal):
            return False
        cells = [_at(row, j) for j in self.numeric if _at(row, j)]
        try:
            numbers = [float(cell.replace(",", ".")) for cell in cells if looks_numeric(cell)]
        except ValueError:
            return False
        steps = [b - a for a, b in itertools.pairwise(numbers)]
        is_whole = all(cell.isdigit() for cell in cells if looks_numeric(cell))
        if self.nominal or sum(map(_has_value, cells)) > len(numbers):  # some names are words
            is_sorted = all(step > 0 for step in steps) or all(step < 0 for step in steps)
            return is_sorted and (is_whole or len(steps) > 3)
        return is_whole and len(steps) >= 2 and numbers == list(range(len(numbers)))


def _at(row: list[str], j: int) -> str:
    return row[j] if j < len(row) else ""


def _has_value(cell: str) -> bool:
    return cell not in MISSING and cell.lower() not in NO_NUMBER
