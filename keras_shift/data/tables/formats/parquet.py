"""Parquet files, and folders of them as Spark, Dask and Arrow write."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....text import counted, listing
from ...errors import DataError
from .. import limits
from ..table import Cells, Table, tidy

_IN_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"

_Batch = tuple[pa.Table, list[str]]  # some rows of the flat columns, and all columns' names


def read(source: str, data: bytes) -> Table:
    """Reads the flat columns. Lists, structures and bytes are left out."""
    with _opened(source, pa.BufferReader(data), len(data)) as (file, flat):
        if not file.metadata.num_rows or not file.schema_arrow.names:
            raise DataError(f"{source} has no rows of data.")
        limits.check_shape(source, file.metadata.num_rows, file.metadata.num_columns)
        return _table(source, file.read(flat), file.schema_arrow.names)


def read_parts(path: Path) -> Iterator[Table]:
    """As `read`, a part at a time."""
    return _tables(str(path), _batches(path, {}))


def parts_in(folder: Path) -> list[Path]:
    """The Parquet files in a folder and in its partitions, such as `year=2024`, in their order."""
    if not folder.is_dir():
        return []
    entries = [each for each in folder.iterdir() if not each.name.startswith((".", "_"))]
    entries.sort(key=lambda each: re.sub(r"\d+", lambda number: number[0].zfill(20), each.name))
    parts = [each for each in entries if each.suffix.lower() in (".parquet", ".parq", ".pq")]
    parts = [each for each in parts if each.is_file()]
    return parts + [part for each in entries if "=" in each.name for part in parts_in(each)]


def read_folder(folder: Path, parts: list[Path], *, in_parts: bool) -> Iterator[Table]:
    """The `parts` as one table, whole or a little at a time. A partition is a first column."""
    source = str(folder)
    if (folder / "_delta_log").exists():
        raise DataError(f"{source} is a Delta table, whose files hold old rows too. Export it.")
    if len({"train", "test"} & {re.split(r"[^a-z]", part.name.lower())[0] for part in parts}) == 2:
        raise DataError(f"{source} holds both training and test files. Name one of them.")
    batches = _alike(folder, parts)
    if in_parts:
        yield from _tables(source, batches)
        return
    contents, rows, size = [], 0, 0
    for batch in batches:
        contents.append(batch)
        rows, size = rows + len(batch[0]), size + sum(map(_text_size, batch[0].columns))
        limits.check_shape(source, rows, batch[0].num_columns)
        limits.check(source, size, limits.BYTES, "bytes of text")
    for table in _tables(source, _joined(source, contents)):
        table.notes.append(f"Read {counted(len(parts), 'Parquet file')} as one table.")
        yield table


def _tables(source: str, batches: Iterator[_Batch]) -> Iterator[Table]:
    first = 0
    for content, names in batches:
        yield _table(source, content, names, first)
        first += len(content)
    if not first:
        raise DataError(f"{source} has no rows of data.")


def _batches(path: Path, partitions: dict[str, str | None]) -> Iterator[_Batch]:
    source = str(path)
    with pa.OSFile(source) as stream, _opened(source, stream, stream.size()) as (file, flat):
        size = max(limits.CELLS_IN_A_PART // max(len(flat), 1), 1)
        for batch in file.iter_batches(size, columns=flat):
            content = pa.table(batch)
            for name, value in reversed(partitions.items()):
                if name not in flat:
                    cells = pa.repeat(pa.scalar(value, pa.string()), len(content))
                    content = content.add_column(0, name, cells)
            yield content, file.schema_arrow.names


def _alike(folder: Path, parts: list[Path]) -> Iterator[_Batch]:
    """The rows of all parts, which must have the same columns."""
    first: set[str] = set()
    for part in parts:
        pairs = (unquote(name).partition("=") for name in part.relative_to(folder).parts[:-1])
        partitions = {name: None if value == _NO_PARTITION else value for name, _, value in pairs}
        for content, names in _batches(part, partitions):
            own = {name for name in content.column_names if not name.startswith("__")}
            kept = [name for name in names if not name.startswith("__")]  # but a part's index
            if odd := own ^ (first := first or own):
                raise DataError(
                    f"{part} and the files before it differ in the columns {listing(sorted(odd))}, "
                    "so they are not parts of one table. Name one file."
                )
            yield content.select([name for name in content.column_names if name in own]), kept


def _joined(source: str, batches: list[_Batch]) -> Iterator[_Batch]:
    def plain(content: pa.Table) -> pa.Table:
        return pa.table(list(map(_plain, content.columns)), content.column_names)

    if batches:
        try:
            contents = [plain(content) for content, _ in batches]
            yield pa.concat_tables(contents, promote_options="permissive"), batches[0][1]
        except pa.ArrowException as error:
            raise DataError(f"The files in {source} differ in a column's type: {error}") from None


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


@contextlib.contextmanager
def _opened(source: str, stream: pa.NativeFile, size: int) -> Iterator[tuple[Any, list[str]]]:
    """The file, once it is known to be within the limits, and the names of its flat columns."""
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(stream)
        metadata, schema = file.metadata, file.schema_arrow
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
    """A column of numbers, of durations in seconds, or of anything that can be written as text."""
    column = _plain(column)
    kind = column.type
    if pa.types.is_duration(kind):
        ticks = column.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy()
        return Cells(name, stored=ticks / _IN_A_SECOND[kind.unit])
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
