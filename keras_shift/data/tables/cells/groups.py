"""The `by` column: its values, in the order of their fragments."""

import itertools
import re

import numpy as np

from ....text import counted, quote
from ....wording import option
from ...errors import DataError
from ..options import Options
from ..table import Cells, Table, fold_words
from . import dates
from .categories import Categories, note_misspellings, read_categories

NO_GROUP = "(missing)"

_TIME_WORD = re.compile(r"(^|[^a-z])(date|datum|time|timestamp|year|quarter|month|week|day)s?$")
_YEAR_FIRST = re.compile(r"(19|20)\d\d((0[1-9]|1[0-2])([0-3]\d)?)?")


def is_time(name: str) -> bool:
    """Whether a column's name says that it holds days, weeks or the like."""
    return _TIME_WORD.search(fold_words(name)) is not None


def read_groups(
    table: Table, cells: Cells, rows: np.ndarray, options: Options, *, nominal: bool
) -> Categories:
    """The groups of the given rows: in time order if they are dates, else as they first appear."""
    found = read_categories(table, cells, options)
    note_misspellings(table, cells, found)
    codes, first = np.unique(found.codes[rows], return_index=True)
    names = [found.names[code] for code in codes[np.argsort(first)] if code >= 0]
    if not names:
        raise DataError(
            f"{table.source}: the column {quote(cells.name)} for {option('by')} is empty."
        )
    renamed = None if nominal else _by_date(table, cells, found, names, options.date_order)
    if renamed is None:
        renamed = {name: name for name in (names if nominal else _by_count(cells.name, names))}
    groups = found.recoded(
        [renamed.get(name) for name in found.names], tuple(dict.fromkeys(renamed.values()))
    )
    codes = groups.codes[rows]
    if ungrouped := int((codes < 0).sum()):
        table.notes.append(
            f"{quote(cells.name)} is empty in {counted(ungrouped, 'row')}, "
            f"now in a last group, {quote(NO_GROUP)}."
        )
        return Categories(np.where(codes < 0, len(groups.names), codes), (*groups.names, NO_GROUP))
    return Categories(codes, groups.names)


def _by_count(column: str, names: list[str]) -> list[str]:
    """Orders the values that tell the time without being dates: years, day numbers, months."""
    if all(map(_YEAR_FIRST.fullmatch, names)) or (
        is_time(column) and all(re.fullmatch(r"-?\d+(\.\d+)?", name) for name in names)
    ):
        return sorted(names, key=float)
    months = [dates.month_number(name) or 0 for name in names]
    # November, December, January is in order already, though the year is not given.
    if all(months) and any((b - a) % 12 != 1 for a, b in itertools.pairwise(months)):
        return [name for _, name in sorted(zip(months, names, strict=True))]
    return names


def _by_date(
    table: Table, cells: Cells, found: Categories, names: list[str], stated: str | None
) -> dict[str, str] | None:
    """Each name's ISO spelling, in time order, or `None` if the names are not dates."""
    readings = {
        order: {
            name: moment
            for name in names
            if (moment := dates.parse(name, order, stated=bool(stated)))
        }
        for order in ([stated] if stated else dates.ORDERS)
    }
    best = max(readings.values(), key=len)
    is_date = [any(dates.parse(name, order) for order in dates.ORDERS) for name in names]
    if 2 * sum(is_date) <= len(names) and len(best) < len(names):
        return None
    if len(best) < len(names):
        odd = next(name for name in names if name not in best)
        raise table.fault(
            cells,
            found.first_row(odd),
            f"is not a date {f'in the order {stated}' if stated else 'like the others'}. Mend it, "
            f"or give {option('missing', [odd])}, or {option('nominal', [cells.name])} to keep "
            "the order of the file.",
        )

    whole = {order: moments for order, moments in readings.items() if len(moments) == len(names)}
    in_time = sorted(names, key=best.__getitem__)
    doubtful = [name for name in names if len({moments[name] for moments in whole.values()}) > 1]
    if any(sorted(names, key=moments.__getitem__) != in_time for moments in whole.values()):
        choices = ", or ".join(
            f"{moments[doubtful[0]].name} with {option('date_order', order)}"
            for order, moments in whole.items()
        )
        raise table.fault(cells, found.first_row(doubtful[0]), f"is ambiguous: {choices}.")
    if not doubtful:
        return {name: best[name].name for name in in_time}
    # Every reading gives this order, so the dates can keep their own spelling.
    spelling = {best[name]: name for name in in_time}
    return {name: spelling[best[name]] for name in in_time}
