"""Parquet files."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import DataError
from .. import limits
from ..table import Cells, Table, tidy


def read(source: str, data: bytes) -> Table:
    """Reads the flat columns. Lists, structures and bytes are left out."""
    with _opened(source, pa.BufferReader(data), len(data)) as (file, flat):
        limits.check_shape(source, file.metadata.num_rows, file.metadata.num_columns)
        return _table(source, file.read(flat), file.schema_arrow.names)


def read_parts(path: Path) -> Iterator[Table]:
    """As `read`, a part at a time."""
    source, first = str(path), 0
    with pa.OSFile(source) as stream, _opened(source, stream, stream.size()) as (file, flat):
        size = max(limits.CELLS_IN_A_PART // max(len(flat), 1), 1)
        for batch in file.iter_batches(size, columns=flat):
            yield _table(source, pa.table(batch), file.schema_arrow.names, first)
            first += len(batch)


@contextlib.contextmanager
def _opened(source: str, stream: pa.NativeFile, size: int) -> Iterator[tuple[Any, list[str]]]:
    """The file, once it is known to be within the limits, and the names of its flat columns."""
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(stream)
        metadata, schema = file.metadata, file.schema_arrow
        if not metadata.num_rows or not schema.names:
            raise DataError(f"{source} has no rows of data.")
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        limits.check_inflation(source, size, sum(group.total_byte_size for group in groups))

        flat = [field.name for field in schema if not pa.types.is_nested(field.type)]
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        flat.sort(key=lambda name: name not in index)  # pandas stores it last, and shows it first
        # As dictionaries, repeated texts can be measured before they are written out.
        yield pq.ParquetFile(stream, read_dictionary=flat), flat
    except (pa.ArrowException, OSError, UnicodeError, json.JSONDecodeError) as error:
        raise DataError(f"{source} is a damaged or incomplete Parquet file: {error}") from error


def _table(source: str, content: pa.Table, names: list[str], first: int = 0) -> Table:
    limits.check(source, sum(map(_text_size, content.columns)), limits.BYTES, "bytes of text")
    table = Table(source, [], lambda row: f"{source}, row {first + row + 1}")
    for name, column in zip(content.column_names, content.columns, strict=True):
        if (cells := arrow_cells(tidy(name), column)) is not None:
            table.columns.append(cells)
    read_names = {cells.name for cells in table.columns}
    for name in map(tidy, names):
        if name not in read_names:
            table.ignored[name] = "it holds lists, structures or bytes"
    if not table.columns:
        raise DataError(f"{source} has no column of numbers or text.")
    return table


def _text_size(column: pa.ChunkedArray) -> int:
    if not pa.types.is_dictionary(column.type) or pa.types.is_primitive(column.type.value_type):
        return 0
    sizes = (pc.binary_length(chunk.dictionary).take(chunk.indices) for chunk in column.chunks)
    return sum(pc.sum(size).as_py() or 0 for size in sizes)


def arrow_cells(name: str, column: pa.ChunkedArray) -> Cells | None:
    """A column of numbers, or of anything that can be written as text."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    kind = column.type
    if pa.types.is_integer(kind) and not column.null_count:
        return Cells(name, stored=column.to_numpy())
    if pa.types.is_floating(kind):
        return Cells(name, stored=column.to_numpy())
    if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        numbers = column.cast(pa.float64(), safe=False).to_numpy()
        if not (np.abs(numbers) >= 2**53).any():  # else a float would round identifiers together
            return Cells(name, stored=numbers)
    if pa.types.is_boolean(kind):
        column = pc.if_else(column, "True", "False")
    try:
        return Cells(name, text=column.cast(pa.large_string()).combine_chunks())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
