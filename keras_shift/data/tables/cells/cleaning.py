"""Trimming cells, marking the missing ones, and naming or dropping unnamed columns."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....text import listing
from ....wording import option
from ..options import Options
from ..table import MISSING, Cells, Table, fold, fold_name
from .categories import canonical, spellings
from .features import is_index
from .missing import markers_in, numbers_among

PADDING = " \t\r\n\0\u00a0\u200b\u202f\u3000\ufeff"


def clean(
    table: Table, options: Options, categories: Mapping[str, tuple[str, ...]] | None = None
) -> None:
    """Cleans the table's columns in place.

    `categories` holds a coding's, by the folded name of their column: its 'NA' is then a value.
    """
    inherited = options.coding.missing if options.coding else ()
    _check_named_columns(table, [each for each in options.missing if each not in inherited])
    if 0 in numbers_among(options.missing):
        _note_lost_flags(table)
    for position, cells in enumerate(table.columns):
        known = (categories or {}).get(fold(cells.name), ())
        markers = markers_in(cells.name or f"column{position + 1}", options.missing)
        table.columns[position] = _marked(cells, markers, known)
    has_header = any(cells.name for cells in table.columns)
    kept = table.columns
    # Without a header, dropping an empty column would give the others a coding's wrong names.
    if has_header or categories is None:
        kept = [cells for cells in kept if cells.name or not is_empty(cells)]
    table.unnamed = {f"column{number}" for number, cells in enumerate(kept, 1) if not cells.name}
    table.columns = numbered(kept)
    table.find_all(options.as_written, "as_written")
    for position, cells in enumerate(kept):
        if has_header and is_index(cells) and (cells.name or position == 0):
            table.ignored[table.columns[position].name] = "it is an unnamed index"


def numbered(columns: list[Cells]) -> list[Cells]:
    """The columns, with one that has no name called after its position."""
    return [
        cells if cells.name else replace(cells, name=f"column{number}")
        for number, cells in enumerate(columns, 1)
    ]


def is_empty(cells: Cells) -> bool:
    """Whether no cell has a value."""
    return not cells.written.any() and (cells.stored is None or bool(np.isnan(cells.stored).all()))


def _check_named_columns(table: Table, markers: list[str]) -> None:
    """`chol=0` needs its column, unless it is itself a cell, as `<=5` may be."""
    names = {fold_name(cells.name) for cells in numbered(table.columns)}
    for marker in markers:
        column = marker.rpartition("=")[0]
        is_named = any(map(str.isalpha, column)) and fold_name(column) not in names
        if is_named and not any(marker in spellings(cells).names for cells in table.columns):
            table.find(column, "missing")


def _note_lost_flags(table: Table) -> None:
    """Where 0 means "no value" in one column, it usually means "no" in others."""
    flags = [
        cells.name
        for cells in numbered(table.columns)
        if set(map(canonical, spellings(cells).names)) - MISSING == {"0", "1"}
    ]
    if flags:
        table.notes.append(
            f"{option('missing')} holds for every column, so the zeros of {listing(flags)} count "
            f"as no value too. To name one column, give {option('missing', ['COLUMN=0'])}."
        )


def no_value_words(markers: list[str], known: tuple[str, ...]) -> frozenset[str]:
    """The trimmed cells that mean "no value", in a column with these markers and categories."""
    numbers = {  # -999 also stands for -999.0 and -999,00
        f"{number:.{digits}f}".replace(".", mark)
        for number in numbers_among(markers)
        for digits in (0, 1, 2, 4, 5, 6)
        for mark in ".,"
        if round(number, digits) == number
    }
    return (MISSING - set(known)) | {"", "?", "<null>", *markers, *numbers}


def _marked(cells: Cells, markers: list[str], known: tuple[str, ...]) -> Cells:
    numbers = numbers_among(markers)
    text, stored = cells.text, cells.stored
    if stored is not None and numbers:
        same = np.isin(
            stored, np.array(numbers, stored.dtype if stored.dtype.kind == "f" else None)
        )
        stored = np.where(same, np.nan, stored) if same.any() else stored
    if text is not None:
        declared = cells.declared if isinstance(cells.declared, tuple) else ()
        words = no_value_words(markers, (*declared, *known))
        text = pc.utf8_trim(text, PADDING)
        text = pc.if_else(pc.is_in(text, pa.array(words)), None, text)
    return replace(cells, text=text, stored=stored)
