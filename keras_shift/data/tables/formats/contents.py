"""Getting a file's bytes and lines, within the limits."""

import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TextIO

import bs4

from ....wording import option
from ...errors import DataError
from .. import limits

_ENCODINGS = ["utf-8", "windows-1252"]  # of text that has no byte-order mark


def read_bytes(path: Path) -> bytes:
    """A file's content, unpacked if it is gzipped."""
    content = io.BytesIO()
    content.writelines(blocks(path))
    if not content.tell():
        raise DataError(f"{path} is empty.")
    return content.getvalue()


def blocks(path: Path) -> Iterator[bytes]:
    """A file's content in blocks, unpacked if it is gzipped. None ends within a character."""
    source, size = str(path), 0
    try:
        limits.check(source, path.stat().st_size, limits.BYTES, "bytes")
        with path.open("rb") as file:
            packed = file.seekable() and is_gzipped(path)
            stream = gzip.GzipFile(fileobj=file) if packed else file
            while block := stream.read(limits.MEBIBYTE):
                while not block[-1:].isascii() and len(block) < limits.MEBIBYTE + 1024:
                    block += (more := stream.read(4))
                    if not more:
                        break
                size += len(block)
                limits.check_inflation(source, file.tell() if packed else size, size)
                yield block
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{source} is a damaged or incomplete gzip file: {error}.") from None
    except OSError as error:
        raise DataError(f"{source} cannot be read: {error.strerror or error}.") from None


def is_gzipped(path: Path) -> bool:
    """Whether a file starts as gzip's do."""
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def open_zip(source: str, data: bytes) -> zipfile.ZipFile:
    """Opens an archive whose members are within the limits; none reads past its stated size."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise DataError(f"{source} is damaged or incomplete: it cannot be unzipped.") from None
    limits.check_inflation(source, len(data), sum(item.file_size for item in archive.infolist()))
    return archive


def as_text(data: bytes) -> str:
    """Bytes as text, for a reader that has no `encoding` to offer."""
    if not data:  # the library would log that as a failure
        return ""
    return bs4.UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup or ""


def encoding_of(source: str, data: bytes, stated: str | None) -> tuple[str, list[str]]:
    """A table's encoding, and a note if it is one that any bytes could pass for."""
    if stated:
        return stated, []
    found = bs4.UnicodeDammit(data, user_encodings=_ENCODINGS)
    encoding, opening = found.original_encoding or "", (found.unicode_markup or "")[:1000]
    remedy = f"name the encoding, as in {option('encoding', 'cp1251')}"
    # Any other encoding is a guess that is made for prose, and would garble labels unnoticed.
    is_sure = encoding in (*_ENCODINGS, found.detector.sniffed_encoding)
    if opening and (found.contains_replacement_characters or not is_sure):
        raise DataError(
            f"{source} is not text, and not a sound .xlsx, Parquet or .npz file either. If it is "
            f"text, {remedy}."
        )
    if 10 * opening.rstrip("\0").count("\0") > len(opening):
        raise DataError(
            f"{source} is full of zero bytes. If it is UTF-16 or UTF-32 without a byte-order mark, "
            f"name the encoding, as in {option('encoding', 'utf-16-le')}, or utf-16-be."
        )
    note = f"The file was read as Windows-1252. If its letters look wrong, {remedy}."
    return encoding, [note] if encoding == "windows-1252" else []


def as_utf8(source: str, data: bytes, stated: str | None) -> tuple[bytes, list[str]]:
    """Text in UTF-8 without a mark, and any note on its encoding."""
    encoding, notes = encoding_of(source, data, stated)
    try:
        return data.decode(encoding).removeprefix("\ufeff").encode(), notes
    except UnicodeError as error:
        raise _not_valid(source, encoding, error) from None


def lines(source: str, data: bytes) -> Iterator[str]:
    """The lines of UTF-8 text, whichever line ends it has."""
    limits.check(source, max(data.count(b"\n"), data.count(b"\r")), limits.ROWS, "lines")
    return _lines(source, io.TextIOWrapper(io.BytesIO(data), "utf-8"))


def streamed_lines(path: Path, encoding: str) -> Iterator[str]:
    """A file's lines, read as they are needed."""
    try:
        with (gzip.open if is_gzipped(path) else open)(path, "rt", encoding=encoding) as stream:
            text = _lines(str(path), stream)
            yield next(text, "").removeprefix("\ufeff")
            yield from text
    except UnicodeError as error:
        raise _not_valid(str(path), encoding, error) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{path} is a damaged or incomplete gzip file: {error}.") from None


def _lines(source: str, stream: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(partial(stream.readline, limits.LINE_LENGTH + 1), ""), 1):
        if len(line) > limits.LINE_LENGTH:
            limits.check(f"{source}, line {number},", len(line), limits.LINE_LENGTH, "characters")
        yield line.removesuffix("\x1a")  # DOS's end of file


def _not_valid(source: str, encoding: str, error: UnicodeError) -> DataError:
    return DataError(
        f"{source}: the text is not valid {encoding} ({error}). Mend it, or name the encoding, as "
        f"in {option('encoding', 'latin-1')}."
    )
