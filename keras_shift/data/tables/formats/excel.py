"""Excel workbooks."""

import bisect
import datetime
import io
import itertools
import re
import warnings
import zipfile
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
from ..table import Cells, Table, fold, fold_name
from .rows import Row, tabulate

# Follows a stored fraction through `tabulate`, so that its point is never taken for a thousands
# mark. It is white space to Python, and XML cannot hold it.
_STORED = "\x1f"
_UNSAVED = "\x1e"  # likewise, for a formula that was never calculated
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]{1,3})(\d+):[A-Z]+(\d+)"')
_ESCAPED = re.compile(r"_x([0-9A-F]{4})_")
# A formula's column and row, its cell's other attributes, and its saved value.
_FORMULA = re.compile(
    rb'<c r="([A-Z]{1,3})(\d+)"([^>]*)><f(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v>([^<]*))?'
)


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
            # A read-only sheet tells neither its merged cells nor its formulas.
            archive = zipfile.ZipFile(io.BytesIO(data))
            xml = archive.read(sheet._worksheet_path)
            _mark_unsaved(rows, xml, b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml"))
            _fill_merged(source, rows, xml)
    except DataError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise DataError(f"{source} is a damaged workbook: {error}") from error

    width = max(map(len, rows.values()), default=0)
    limits.check(source, len(rows) * width, limits.SHEET_CELLS, "cells")
    table = tabulate(place, _padded(rows, width), options, "row")
    _refuse_unsaved(table, options)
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


def _put(cells: list[str], column: int, text: str) -> None:
    cells += [""] * (column - len(cells))
    cells[column - 1] = text


def _fill_merged(source: str, rows: dict[int, list[str]], xml: bytes) -> None:
    """Gives a merged cell's value to each of its rows. It stays in its first column."""
    from openpyxl.utils import column_index_from_string

    numbers, filled = sorted(rows), 0
    for letters, top, bottom in _MERGED.findall(xml):
        column = column_index_from_string(letters.decode())
        below = numbers[bisect.bisect(numbers, int(top)) : bisect.bisect(numbers, int(bottom))]
        for text in rows.get(int(top), [])[column - 1 : column]:
            for number in below:
                filled += max(column - len(rows[number]), 1)
                limits.check(source, filled, limits.SHEET_CELLS, "cells")
                _put(rows[number], column, text)


def _mark_unsaved(rows: dict[int, list[str]], xml: bytes, awaits_calculation: bool) -> None:
    """Some programs save a formula with no value, and others with 0 until it is calculated."""
    from openpyxl.utils import column_index_from_string

    formulas = _FORMULA.findall(xml)
    are_stubs = awaits_calculation and all(value == b"0" for *_, value in formulas)
    for letters, number, attributes, value in formulas:
        if (are_stubs or not (value or b't="str"' in attributes)) and int(number) in rows:
            _put(rows[int(number)], column_index_from_string(letters.decode()), _UNSAVED)


def _refuse_unsaved(table: Table, options: Options) -> None:
    unwanted = set(map(fold_name, ",".join(options.drop).split(",")))
    if coding := options.coding:
        targets = () if options.in_parts else (options.target or coding.target or "",)
        needed = {*(c.name for c in coding.columns), *options.keep, *targets, options.by or ""}
        unwanted = {fold_name(cells.name) for cells in table.columns} - set(map(fold_name, needed))
    for cells in table.columns:
        row = pc.index(cells.text, _UNSAVED).as_py()
        if row >= 0 and fold_name(cells.name) not in unwanted:
            raise DataError(
                f"{table.where(row)}: the formula in column {quote(cells.name)} has no saved "
                "value. Open the workbook in a spreadsheet program, and save it again."
            )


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
    if isinstance(value, datetime.timedelta):
        return _text(value.total_seconds())
    if isinstance(value, str) and "_x" in value:  # Excel writes a line's end as _x000D_
        return _ESCAPED.sub(lambda code: _unescaped(int(code[1], 16)), value).replace("\r\n", "\n")
    return "" if value is None else str(value)


def _unescaped(code: int) -> str:
    return chr(code) if chr(code).isprintable() or chr(code) in "\t\n\r" else " "


def _separate_stored(cells: Cells) -> Cells:
    is_stored = pc.ends_with(cells.text, _STORED)
    if not is_stored.true_count:
        return cells
    stored = pc.utf8_rtrim(pc.if_else(is_stored, cells.text, None), _STORED).cast(pa.float64())
    text = pc.if_else(is_stored, None, cells.text)
    return replace(cells, text=text, stored=stored.to_numpy(zero_copy_only=False))
