"""Parquet files."""

import json

import pyarrow as pa
import pyarrow.compute as pc

from .. import limits
from ..errors import DataError
from ..table import Cells, Table, tidy


def read(source: str, data: bytes) -> Table:
    """Reads the flat columns. Lists, structures and bytes are left out."""
    import pyarrow.parquet as pq

    table = Table(source, [], lambda row: f"{source}, row {row + 1}")
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        metadata, schema = file.metadata, file.schema_arrow
        limits.check_shape(source, metadata.num_rows, metadata.num_columns)
        if not metadata.num_rows or not schema.names:
            raise DataError(f"{source} has no rows of data.")
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        unpacked = sum(group.total_byte_size for group in groups)
        limits.check_inflation(source, len(data), unpacked)

        # As dictionaries, repeated texts can be measured before they are written out.
        flat = [field.name for field in schema if not pa.types.is_nested(field.type)]
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        flat.sort(key=lambda name: name not in index)  # pandas stores it last, and shows it first
        content = pq.ParquetFile(pa.BufferReader(data), read_dictionary=flat).read(flat)
        limits.check(source, sum(map(_text_size, content.columns)), limits.BYTES, "bytes of text")
        for name, column in zip(content.column_names, content.columns, strict=True):
            if (cells := _cells(tidy(name), column)) is not None:
                table.columns.append(cells)
    except (pa.ArrowException, OSError, UnicodeError, json.JSONDecodeError) as error:
        raise DataError(f"{source} is a damaged or incomplete Parquet file: {error}") from error
    read_names = {cells.name for cells in table.columns}
    for name in map(tidy, schema.names):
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


def _cells(name: str, column: pa.ChunkedArray) -> Cells | None:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    kind = column.type
    if pa.types.is_integer(kind) and not column.null_count:
        return Cells(name, stored=column.to_numpy())
    if pa.types.is_floating(kind):
        return Cells(name, stored=column.to_numpy())
    if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        return Cells(name, stored=column.cast(pa.float64(), safe=False).to_numpy())
    if pa.types.is_boolean(kind):
        column = pc.if_else(column, "True", "False")
    try:
        return Cells(name, text=column.cast(pa.large_string()).combine_chunks())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
