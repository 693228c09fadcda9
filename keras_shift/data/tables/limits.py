"""The sizes beyond which a file is refused, so that a bad one cannot exhaust the machine."""

from ..errors import DataError

MEBIBYTE = 2**20
BYTES = 4096 * MEBIBYTE  # of a file, unpacked
LINE_LENGTH = 4 * MEBIBYTE
ROWS = 20_000_000
COLUMNS = 100_000
CELLS = 250_000_000
SHEET_CELLS = 20_000_000
VALUES = 1_000_000_000  # in `x`, after one-hot coding
CATEGORIES = 20_000  # in one column, be they classes, groups or inputs
CELLS_IN_A_PART = 500_000  # of a file that is read a part at a time

# Real data packs about 5 to 1. A small file may pack as well as it likes.
INFLATION = 100
FREELY_INFLATED = 128 * MEBIBYTE


def check(source: str, found: int, limit: int, what: str) -> None:
    """Refuses a file that has more of something than the limit."""
    if found > limit:
        raise DataError(
            f"{source} is too large: it has {found:,} {what} or more, and the limit is "
            f"{limit:,}. Read it in parts, or through tf.data."
        )


def check_shape(source: str, rows: int, columns: int) -> None:
    """Refuses a table that is too long or too wide."""
    check(source, rows, ROWS, "rows")
    check(source, columns, COLUMNS, "columns")
    check(source, rows * columns, CELLS, "cells")


def check_inflation(source: str, packed: int, unpacked: int) -> None:
    """Refuses a compressed file that grows out of all proportion."""
    check(source, unpacked, BYTES, "bytes when unpacked")
    if unpacked > max(FREELY_INFLATED, INFLATION * packed):
        raise DataError(
            f"{source} is too large: it unpacks to over {FREELY_INFLATED // MEBIBYTE} MiB at more "
            f"than the limit of {INFLATION} times its size. If you trust it, store it uncompressed."
        )
