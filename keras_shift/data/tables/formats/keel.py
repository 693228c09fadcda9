"""KEEL's `.dat` format, and the dense ARFF from which it descends."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from ....text import quote, suggestion
from ...errors import DataError
from .. import limits
from ..options import Options
from ..table import Cells, Table, fold, tidy
from .contents import as_utf8, lines, read_bytes
from .delimited import split
from .rows import collect

_START = re.compile(rb"(?:^|[\r\n])[ \t]*@(relation|attribute)\s", re.IGNORECASE)
_COMMENTS = ("%", "#", "//")
_KEYWORDS = ("@relation", "@attribute", "@inputs", "@outputs", "@data")
_ATTRIBUTE = re.compile(
    r"""(?P<name>'[^']*'|"[^"]*"|[^{]+?)\ ?
    (?: (?:(?<=\ )(?:integer|real|nominal)\ ?)?\{(?P<values>.*)\}
      | (?<=[\s'"])(?P<type>real|integer|numeric|string|date)(?:\ ?[\[('"].*)?
      | \[[^\[]*\]
    )(?:\ ?%.*)?""",
    re.IGNORECASE | re.VERBOSE,
)
_ITEM = re.compile(r"""\s*('[^']*'|"[^"]*"|[^,]+)""")
_PARTITION = re.compile(r"(tra|tst)(?=\.dat(\.gz)?$)", re.IGNORECASE)


def recognises(data: bytes) -> bool:
    """Whether text has a KEEL header, perhaps below a description."""
    return _START.search(data, 0, 65536) is not None


def read_with_partner(path: Path, data: bytes, options: Options) -> Table:
    """Reads a file together with the other half of its `-tra`/`-tst` pair, if that is beside it."""
    table = read(str(path), data)
    half = _PARTITION.search(path.name)
    if not half:
        return table
    is_training = half[0].lower() == "tra"
    other = "tst" if is_training else "tra"
    beside = path.with_name(
        _PARTITION.sub(other.upper() if half[0].isupper() else other, path.name)
    )
    if not beside.is_file():
        return table
    partner = read(str(beside), as_utf8(str(beside), read_bytes(beside), options.encoding)[0])
    if _layout(partner) != _layout(table):
        table.notes.append(f"{beside.name} declares other attributes, so it was not paired.")
        return table

    columns = []
    for own, theirs in zip(table.columns, partner.columns, strict=True):
        declared = own.declared
        if isinstance(declared, tuple) and isinstance(theirs.declared, tuple):
            both = declared + theirs.declared if is_training else theirs.declared + declared
            declared = tuple(dict.fromkeys(both))
        columns.append(Cells(own.name, pa.concat_arrays([own.text, theirs.text]), None, declared))
    rows = len(table.columns[0])
    return replace(
        table,
        columns=columns,
        where=lambda row: table.where(row) if row < rows else partner.where(row - rows),
        own=rows,
        rest_is_test=is_training,
    )


def read(source: str, data: bytes) -> Table:
    """Reads one file of UTF-8 text."""
    text = enumerate(lines(source, data), 1)
    columns: list[Cells] = []
    roles: dict[str, tuple[str, str]] = {}
    for number, keyword, rest in _statements(source, text):
        place = f"{source}, line {number}"
        if keyword == "@attribute":
            columns.append(_attribute(place, rest))
            limits.check(source, len(columns), limits.COLUMNS, "columns")
        elif keyword in ("@inputs", "@outputs"):
            roles[keyword] = place, ",".join([roles.get(keyword, ("", ""))[1], rest])
    if not columns:
        raise DataError(f"{source}, line {number}: no @attribute comes before @data.")

    names = [cells.name for cells in columns]
    listed = {keyword: _names(*role, names) for keyword, role in roles.items()}
    inputs = listed.get("@inputs") or set(names)
    if "@outputs" in listed:
        outputs = [name for name in names if name in listed["@outputs"]]
    else:
        outputs = [name for name in names if name not in inputs] if listed else names[-1:]
    ignored = {name: "it is not among the file's inputs" for name in names if name not in inputs}
    if len(outputs) == 1:
        ignored.pop(outputs[0], None)

    texts, numbers = collect(source, _rows(source, data, text, number + 1), names)
    return Table(
        source,
        [replace(cells, text=text) for cells, text in zip(columns, texts, strict=True)],
        lambda row: f"{source}, line {numbers[row]}",
        decimal=".",
        outputs=outputs,
        ignored=ignored,
    )


def _layout(table: Table) -> list[tuple[str, bool]]:
    return [(fold(cells.name), isinstance(cells.declared, tuple)) for cells in table.columns]


def _statements(source: str, text: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str, str]]:
    """The header's line numbers, keywords and arguments, up to and including @data."""
    number = 0
    for number, line in itertools.dropwhile(lambda row: not tidy(row[1]).startswith("@"), text):
        line = tidy(line)
        if not line or line.startswith(_COMMENTS):
            continue
        word = re.match(r"@\w*|", line)[0]  # type: ignore[index]
        keyword = word.lower() + "s" * (word.lower() in ("@input", "@output"))
        if keyword not in _KEYWORDS:
            hint = suggestion(word, _KEYWORDS) if word else " Is @data missing?"
            raise DataError(f"{source}, line {number}: {quote(line)} is no header line.{hint}")
        parts = [line[len(word) :].strip()]
        if keyword == "@data" and parts[0] and not parts[0].startswith(_COMMENTS):
            raise DataError(f"{source}, line {number}: the rows must start below @data.")
        is_open = "{" in line and "}" not in line
        while is_open or (keyword in ("@inputs", "@outputs") and parts[-1].endswith(",")):
            following = tidy(next(text, (0, "@"))[1])
            if following.startswith("@"):
                raise DataError(f"{source}, line {number}: the list on this line does not end.")
            parts.append(following)
            is_open = is_open and "}" not in following
        yield number, keyword, " ".join(parts)
        if keyword == "@data":
            return
    raise DataError(f"{source}, line {number}: the file ends before @data.")


def _attribute(place: str, declaration: str) -> Cells:
    match = _ATTRIBUTE.fullmatch(declaration)
    if not match:
        raise DataError(
            f"{place}: the attribute {quote(declaration)} needs a name and then a type: real, "
            "integer, or its values in braces."
        )
    name, kind = _unquoted(match["name"]), (match["type"] or "").lower()
    if match["values"] is not None:
        return Cells(name, declared=tuple(dict.fromkeys(_items(match["values"]))))
    if kind in ("string", "date"):
        return Cells(name)
    return Cells(name, declared="real" if kind == "real" else "number")


def _names(place: str, listed: str, names: list[str]) -> set[str]:
    """The attributes that an @inputs or @outputs line names."""
    known = {fold(name): name for name in names} | {name: name for name in names}
    found = set()
    for item in _items(listed):
        for name in [item] if fold(item) in known else item.split():
            if fold(name) not in known:
                hint = suggestion(name, names)
                raise DataError(f"{place}: {quote(name)} is not a declared attribute.{hint}")
            found.add(known.get(name) or known[fold(name)])
    return found


def _items(listed: str) -> list[str]:
    return [_unquoted(item) for item in _ITEM.findall(listed) if item.strip()]


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1].strip() if len(text) > 1 and text[0] == text[-1] in "'\"" else text


def _rows(
    source: str, data: bytes, text: Iterator[tuple[int, str]], first: int
) -> Iterator[tuple[int, list[str]]]:
    body = ("\n" if line.lstrip().startswith("%") else line for _, line in text)
    head = list(itertools.islice(body, 100))
    opening = "".join(head).lstrip()
    if opening.startswith("{"):
        raise DataError(f"{source}, line {first}: sparse rows are not read. Export dense ones.")
    delimiter = next((mark for mark in ",;" if mark in opening), " ")
    mark = "'" if b"'" in data and re.search(rb"[,\r\n][ \t]*'", data) else '"'
    rows = split(source, itertools.chain(head, body), delimiter, mark, first)
    return (row for row in rows if "".join(row[1]).strip())
