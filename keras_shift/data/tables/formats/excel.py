"""Excel workbooks."""

import datetime
import io
import itertools
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ....text import listing, quote, suggestion
from ....wording import option
from ...errors import DataError
from .. import limits
from ..options import Options
from ..table import Cells, Table, fold
from .rows import Row, tabulate

# Follows a stored fraction through `tabulate`, so that its point is never taken for a thousands
# mark. It is white space to Python, and XML cannot hold it.
_STORED = "\x1f"


def read(source: str, data: bytes, options: Options) -> Table:
    """Reads the sheet that holds the table. Formulas give their last calculated values."""
    import openpyxl

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and drawings
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            sheet = _choose(source, book.worksheets, options)
            place = source if len(book.worksheets) == 1 else f"{source}, sheet {quote(sheet.title)}"
            rows = dict(_rows(source, sheet))
    except DataError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise DataError(f"{source} is a damaged workbook: {error}") from error

    width = max(map(len, rows.values()), default=0)
    limits.check(source, len(rows) * width, limits.SHEET_CELLS, "cells")
    table = tabulate(place, _padded(rows, width), options, "row")
    table.columns = [_separate_stored(cells) for cells in table.columns]
    if len(book.worksheets) > 1 and options.sheet is None:
        table.notes.append(f"Read the sheet {quote(sheet.title)}; {option('sheet')} picks another.")
    return table


def _choose(source: str, sheets: list[Any], options: Options) -> Any:
    titles = [sheet.title for sheet in sheets]
    if options.sheet is not None:
        for sheet in sheets:
            if fold(sheet.title) == fold(options.sheet):
                return sheet
        raise DataError(
            f"{source} has no sheet {quote(options.sheet)}.{suggestion(options.sheet, titles)} "
            f"Its sheets are {listing(titles)}."
        )
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    openings = {
        sheet: [cells for _, cells in itertools.islice(_rows(source, sheet), 100)]
        for sheet in visible
    }
    tables = [
        sheet
        for sheet, rows in openings.items()
        if sum(sum(map(bool, cells)) > 1 for cells in rows) > 2
    ]
    tables = [
        sheet
        for sheet in tables
        if any(
            options.wanted | options.expected <= set(map(fold, cells)) for cells in openings[sheet]
        )
    ] or tables
    if len(tables) > 1:
        raise DataError(
            f"{source} has a table on each of the sheets {listing(s.title for s in tables)}. "
            f"Pick one, as in {option('sheet', tables[0].title)}."
        )
    return tables[0] if tables else max(visible, key=lambda sheet: len(openings[sheet]))


def _rows(source: str, sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # the size that a sheet states is often wrong
    seen = 0
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        seen += len(values) or 1
        limits.check(source, seen, limits.SHEET_CELLS, "cells")
        cells = [_text(value) for value in values]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield number, cells


def _padded(rows: dict[int, list[str]], width: int) -> Iterator[Row]:
    """Every row up to the last of `rows`. One that is not among them gets a single empty cell."""
    for number in range(1, max(rows, default=0) + 1):
        cells = rows.get(number)
        yield number, cells + [""] * (width - len(cells)) if cells else [""]


def _text(value: object) -> str:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else f"{value!r}{_STORED}"
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def _separate_stored(cells: Cells) -> Cells:
    is_stored = pc.ends_with(cells.text, _STORED)
    if not is_stored.true_count:
        return cells
    stored = pc.utf8_rtrim(pc.if_else(is_stored, cells.text, None), _STORED).cast(pa.float64())
    text = pc.if_else(is_stored, None, cells.text)
    return replace(cells, text=text, stored=stored.to_numpy(zero_copy_only=False))
