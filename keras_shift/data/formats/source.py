"""Getting a file's bytes and lines, within the limits."""

import codecs
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .. import limits
from ..errors import DataError, option

_MARKS = {  # UTF-32's begin like UTF-16's, so they come first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


def read_bytes(path: Path) -> bytes:
    """A file's content, unpacked if it is gzipped."""
    source = str(path)
    try:
        limits.check(source, path.stat().st_size, limits.BYTES, "bytes")
        with path.open("rb") as file:
            packed = file.peek(2).startswith(b"\x1f\x8b") and file.seekable()
            stream = gzip.GzipFile(fileobj=file) if packed else file
            content = io.BytesIO()
            while piece := stream.read(limits.MEBIBYTE):
                content.write(piece)
                size = content.tell()
                limits.check_inflation(source, file.tell() if packed else size, size)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{source} is a damaged or incomplete gzip file: {error}.") from None
    except OSError as error:
        raise DataError(f"{source} cannot be read: {error.strerror or error}.") from None
    if not content.tell():
        raise DataError(f"{source} is empty.")
    return content.getvalue()


def open_zip(source: str, data: bytes) -> zipfile.ZipFile:
    """Opens an archive whose members are within the limits; none reads past its stated size."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise DataError(f"{source} is damaged or incomplete: it cannot be unzipped.") from None
    limits.check_inflation(source, len(data), sum(item.file_size for item in archive.infolist()))
    return archive


def as_utf8(source: str, data: bytes, encoding: str | None) -> tuple[bytes, list[str]]:
    """Text in UTF-8 without a mark, and a note if its encoding was a guess."""
    notes = []
    encoding = encoding or _evident_encoding(data)
    if encoding is None:
        if len(re.findall(rb"[\0-\x08\x0e-\x19]", data[:4096])) > len(data[:4096]) // 20 + 2:
            raise DataError(
                f"{source} is not text, and not a sound .xlsx, Parquet or .npz file either."
            )
        if data.isascii():
            return data, []
        encoding = "utf-8" if _is_mostly_utf8(data) else "cp1252"
        if encoding == "cp1252":
            notes.append(
                "The file is not UTF-8 and was read as Windows-1252. If its letters look wrong, "
                f"name the encoding, as in {option('encoding', 'cp1251')}."
            )
    try:
        return data.decode(encoding).removeprefix("\ufeff").encode(), notes
    except UnicodeError as error:
        before = data[: getattr(error, "start", 0)].decode(encoding, "replace")
        line = _count_line_ends(before.encode(errors="replace")) + 1
        raise DataError(
            f"{source}, line {line}: the text is not valid {encoding}. Mend it, or name the "
            f"encoding, as in {option('encoding', 'latin-1')}."
        ) from None


def lines(source: str, data: bytes) -> Iterator[str]:
    """The lines of UTF-8 text, whichever line ends it has."""
    limits.check(source, _count_line_ends(data), limits.ROWS, "lines")
    stream = io.TextIOWrapper(io.BytesIO(data.removesuffix(b"\x1a")), "utf-8")
    for number, line in enumerate(iter(partial(stream.readline, limits.LINE_LENGTH + 1), ""), 1):
        if len(line) > limits.LINE_LENGTH:
            limits.check(f"{source}, line {number},", len(line), limits.LINE_LENGTH, "characters")
        yield line


def _count_line_ends(data: bytes) -> int:
    returns = data.count(b"\r")
    return data.count(b"\n") + returns - (returns and data.count(b"\r\n"))


def _evident_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    even, odd = data[0:4096:2], data[1:4096:2]
    for high, low, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if high.count(0) > len(high) / 3 and low.count(0) <= len(low) / 20:
            return encoding
    return None


def _is_mostly_utf8(data: bytes) -> bool:
    """Windows-1252 seldom forms a UTF-8 sequence, so a file with many is UTF-8, if damaged."""
    text = data.decode("utf-8", "ignore")
    invalid = len(data) - len(text.encode())
    return len(text) - len(text.encode("ascii", "ignore")) >= invalid
