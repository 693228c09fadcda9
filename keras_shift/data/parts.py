"""Reading the inputs of a file of any length, a part at a time."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..text import printable
from .coding import Coding
from .errors import DataWarning
from .options import Options
from .recoding import Recoder
from .sources import Source, name_of, read_tables
from .table import Table

_VALUES = 2**24  # in a part's `x`, which can be far wider than the file


class Part(NamedTuple):
    """Some consecutive rows: their unscaled inputs, and each kept column as the file spells it."""

    x: np.ndarray
    kept: dict[str, list[str]]


def read_parts(
    source: Source, coding: Coding, keep: Sequence[str] = (), **reading: Any
) -> Iterator[Part]:
    """Yields every row in order, labelled or not, and then warns of what did not fit the coding.

    Delimited text, Parquet and folders take the memory of one part. `reading` is as for `load`.
    """
    options = Options.given(coding, keep=tuple(keep), **reading)
    recoder = Recoder(coding, options)
    most = max(_VALUES // int(np.prod(coding.shape)), 1)
    notes: dict[str, None] = {}
    for whole in read_tables(source, options, in_parts=True):
        rows = whole.own or whole.rows
        for start in range(0, rows, most):
            table = whole.part(start, min(start + most, rows))
            as_written = _as_written(table, keep)
            yield Part(recoder.inputs(table)[0], as_written)
        notes |= dict.fromkeys(whole.notes)
    for note in [*notes, *recoder.notes()]:
        warnings.warn(printable(f"{name_of(source)}: {note}"), DataWarning, stacklevel=2)


def _as_written(table: Table, names: Sequence[str]) -> dict[str, list[str]]:
    found = [table.find(name, "--keep or --by") for name in names]
    return {cells.name: cells.as_text() for cells in found}
