"""CSV and its relatives."""

import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from ....wording import option
from ...errors import DataError
from .. import limits
from ..options import Options
from ..table import Table
from .contents import lines
from .header import looks_numeric
from .rows import Row, tabulate, tabulate_parts

_DELIMITERS = "\t;|,"  # in a tie the rarer one wins, since a comma may be a decimal mark


def read(source: str, data: bytes, options: Options) -> Table:
    """Reads delimited UTF-8 text."""
    delimiter, rows = _records(source, lines(source, data), options)
    if delimiter != " ":
        limits.check(source, data.count(delimiter.encode()), limits.CELLS, "cells")
    return _finished(tabulate(source, rows, options), delimiter, options)


def read_parts(source: str, text: Iterator[str], options: Options) -> Iterator[Table]:
    """Reads the lines of delimited text a part at a time."""
    delimiter, rows = _records(source, text, options)
    for table in tabulate_parts(source, rows, options):
        yield _finished(table, delimiter, options)


def _records(source: str, text: Iterator[str], options: Options) -> tuple[str, Iterator[Row]]:
    head = list(itertools.islice(text, max(200, (options.header or 0) + 100)))
    delimiter = options.delimiter
    if head and (stated := re.fullmatch(r'"?sep=(.)"?\1*\s*', head[0])):
        head[0], delimiter = "\n", delimiter or stated[1]
    delimiter = delimiter or _sniff(head[max((options.header or 0) - 1, 0) :])
    return delimiter, split(source, itertools.chain(head, text), delimiter)


def _finished(table: Table, delimiter: str, options: Options) -> Table:
    if len(table.columns) == 1 and len(options.expected) != 1:
        raise DataError(
            f"{table.source} has only one column. If another character separates its fields, "
            f"name it, as in {option('delimiter', ':')}."
        )
    table.decimal = "." if delimiter in ", " else None
    return table


def split(
    source: str, text: Iterable[str], delimiter: str, quote: str = '"', first: int = 1
) -> Iterator[Row]:
    """Each record's first line number, and its fields."""
    if delimiter == " ":
        text = (line.replace("\t", " ").strip() + "\n" for line in text)
    else:
        # The strict reader, which catches a stray quote, allows no space after a closing one.
        padded = re.compile(rf"{quote} +(?={re.escape(delimiter)}|$)")
        spaced = quote + " "
        text = (padded.sub(quote, line) if spaced in line else line for line in text)
    # pyarrow's reader lets a stray quote swallow the rows after it, keeps the quotes of a field
    # that follows a space, and gives no line numbers.
    reader = csv.reader(
        text, delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=True
    )
    number = first
    try:
        for cells in reader:
            yield number, cells
            number = first + reader.line_num
    except csv.Error as error:
        cause = "a quote is not closed, or text follows its closing quote"
        if "field limit" in str(error):
            cause = f"a quote is not closed, or a field has over {csv.field_size_limit():,} letters"
        raise DataError(f"{source}, line {number}: {cause}.") from None


def _sniff(head: list[str]) -> str:
    head = [line[:50_000] for line in head if line.strip()]
    scores = {delimiter: _score(head, delimiter) for delimiter in _DELIMITERS}
    best = max(scores, key=scores.__getitem__)
    if scores[best]:
        return best
    return " " if _score([line.strip() for line in head], " ") > 0.5 else ","


def _score(head: list[str], delimiter: str) -> float:
    """High when the rows come out equally long, and their cells free of other delimiters."""
    rows: list[list[str]] = []
    with contextlib.suppress(csv.Error):  # the rows so far will do; `split` reports the fault
        rows.extend(csv.reader(head, delimiter=delimiter, skipinitialspace=True))
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if 3 * widths.total() <= len(rows):
        return 0.0
    width, agreeing = widths.most_common(1)[0]
    cells = [cell for row in rows if len(row) == width for cell in row[:50]]
    clean = sum(set(cell).isdisjoint(_DELIMITERS) or looks_numeric(cell) for cell in cells)
    return agreeing / len(rows) * (clean + 1) / (len(cells) + 1)
