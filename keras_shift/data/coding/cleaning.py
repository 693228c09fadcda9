"""Trimming cells, marking the missing ones, and naming or dropping unnamed columns."""

import contextlib
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..options import Options
from ..table import MISSING, Cells, Table
from .features import is_index

_PADDING = " \t\r\n\0\u00a0\u200b\u202f\u3000\ufeff"


def clean(table: Table, options: Options) -> None:
    """Cleans the table's columns in place."""
    for position, cells in enumerate(table.columns):
        table.columns[position] = _marked(cells, options.missing)
    has_header = any(cells.name for cells in table.columns)
    kept = [cells for cells in table.columns if cells.name or not is_empty(cells)]
    table.columns = [
        cells if cells.name else replace(cells, name=f"column{number}")
        for number, cells in enumerate(kept, 1)
    ]
    for position, cells in enumerate(kept):
        if has_header and is_index(cells) and (cells.name or position == 0):
            table.ignored[table.columns[position].name] = "it is an unnamed index"


def is_empty(cells: Cells) -> bool:
    """Whether no cell has a value."""
    return not cells.written.any() and (cells.stored is None or bool(np.isnan(cells.stored).all()))


def _marked(cells: Cells, markers: tuple[str, ...]) -> Cells:
    numbers = []
    for marker in markers:
        with contextlib.suppress(ValueError):
            numbers.append(float(marker))
    text, stored = cells.text, cells.stored
    if stored is not None and numbers:
        same = np.isin(
            stored, np.array(numbers, stored.dtype if stored.dtype.kind == "f" else None)
        )
        stored = np.where(same, np.nan, stored) if same.any() else stored
    if text is not None:
        declared = set(cells.declared) if isinstance(cells.declared, tuple) else set()
        words = (MISSING - declared) | {"", "?", "<null>", *markers}
        words |= {  # -999 also stands for -999.0 and -999,00
            f"{number:.{digits}f}".replace(".", mark)
            for number in numbers
            for digits in (0, 1, 2, 4, 5, 6)
            for mark in ".,"
            if round(number, digits) == number
        }
        text = pc.utf8_trim(text, _PADDING)
        text = pc.if_else(pc.is_in(text, pa.array(words)), None, text)
    return replace(cells, text=text, stored=stored)
