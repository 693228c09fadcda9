"""File formats. Each reader turns bytes into a `Table`; the content decides which one runs."""

import re
from collections.abc import Iterator
from pathlib import Path

from ...errors import DataError
from ..options import Options
from ..table import Table
from . import delimited, excel, keel, npz, parquet
from .contents import as_utf8, blocks, encoding_of, is_gzipped, open_zip, read_bytes, streamed_lines

_ZIP = b"PK\x03\x04", b"PK\x05\x06"
_UNREAD = {
    rb"\xd0\xcf\x11\xe0": "an .xls or password-protected workbook. Save it as a plain .xlsx",
    rb"\x80[\x02-\x05]": "a pickle, which can run code and is never opened. Save it as Parquet",
    rb"\x93NUMPY": "a single array. Save it with numpy.savez(path, x=x, y=y)",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|\x1f\x8b": "an archive. Unpack it first",
    rb"%PDF|\x89PNG|\xff\xd8\xff|\x89HDF|ARROW1|SQLite f": "in another format. Export it as CSV",
    rb'\s*(\[\s*)?\{\s*"': "JSON. Export it as CSV or Parquet",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page or XML, not a table. Check the download",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the data with `git lfs pull`",
}


def read_file(path: Path, options: Options, *, in_parts: bool = False) -> Iterator[Table]:
    """Reads a file of any known format: whole, or in parts if it is Parquet or delimited text."""
    source = str(path)
    if in_parts and path.is_file() and path.stat().st_size:
        opening = next(blocks(path), b"")
        if _is_parquet(opening) and not is_gzipped(path):
            yield from parquet.read_parts(path)
            return
        if opening and not opening.startswith((*_ZIP, b"PAR1")):
            _refuse_unread(source, opening)
            # ASCII is the same in most encodings, so a block with other bytes tells the most.
            sample = next((block for block in blocks(path) if not block.isascii()), opening)
            encoding, notes = encoding_of(source, sample, options.encoding)
            if not keel.recognises(opening.decode(encoding, "ignore").encode()):
                for table in delimited.read_parts(source, streamed_lines(path, encoding), options):
                    table.notes[:0], notes = notes, []
                    yield table
                return
    yield _read_whole(path, options)


def _read_whole(path: Path, options: Options) -> Table:
    source, data = str(path), read_bytes(path)
    if data.startswith(_ZIP):
        names = open_zip(source, data).namelist()
        if "xl/workbook.xml" in names:
            return excel.read(source, data, options)
        if all(name.endswith(".npy") for name in names):
            return npz.read(source, data, options)
        raise DataError(f"{source} is a zip archive but not .xlsx or .npz. Unpack or convert it.")
    if _is_parquet(data):
        return parquet.read(source, data)
    _refuse_unread(source, data)

    data, notes = as_utf8(source, data, options.encoding)
    if keel.recognises(data):
        table = keel.read_with_partner(path, data, options)
    else:
        table = delimited.read(source, data, options)
    table.notes[:0] = notes
    return table


def _is_parquet(data: bytes) -> bool:
    return data.startswith(b"PAR1") and (data.endswith(b"PAR1") or b"\0" in data[:64])


def _refuse_unread(source: str, data: bytes) -> None:
    for signature, what in _UNREAD.items():
        if re.match(signature, data[:256]):
            raise DataError(f"{source} is {what}.")
