"""Reading numbers, with either decimal mark and the decorations that spreadsheets add."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....text import quote
from ....wording import option
from ..options import Options
from ..table import NO_NUMBER, Cells, Table, fold
from .categories import canonical, spellings
from .synonyms import FLAGS, sides

_OTHER = {".": ",", ",": "."}
_SPACES = " '\u2019\u00a0\u2009\u202f"
_SAMPLE = 200
_FEW = 10
_FLAGS = sides(FLAGS)

Readings = dict[str, np.ndarray]  # a column's values under each decimal mark that it may have


class Numerals:
    """Reads a table's columns as numbers.

    A column usually shows its decimal mark. One that holds only the likes of `1,234` follows the
    user's word, then the other columns, then the format, and failing those is refused.

    Args:
        shown: The mark that each column showed in a file's earlier parts. It is kept up to date.
    """

    def __init__(
        self,
        table: Table,
        columns: list[Cells],
        options: Options,
        shown: dict[str, str] | None = None,
    ) -> None:
        self._shown = {} if shown is None else shown
        self._table, self._stated, self._is_rowwise = table, options.decimal, options.rowwise
        self._readings = {
            cells: _readings(cells.text) for cells in columns if cells.text is not None
        }
        self._marks = {
            mark
            for cells, readings in self._readings.items()
            if len(marks := _marks(readings)) == 1
            for mark in marks
            if 2 * np.isfinite(readings[mark]).sum() > cells.written.sum()
        } or set(self._shown.values())

    def read(self, cells: Cells, *, required: bool = False) -> np.ndarray | None:
        """The column's values, NaN where missing, or `None` if it is a column of text."""
        values = cells.stored
        if (flags := _flags(cells)) is not None:
            return flags if required else None
        if cells.text is not None:
            readings = self._readings.pop(cells)
            known = [~np.isnan(v) for v in (*readings.values(), values) if v is not None]
            numeric = np.logical_or.reduce(known)
            bad = cells.written & ~numeric
            if bad.any():
                filler = pc.is_in(pc.utf8_lower(cells.text), pa.array(NO_NUMBER))
                bad &= ~filler.to_numpy(zero_copy_only=False)
            if not required and not numeric.any() and cells.written.any():
                return None
            if bad.any():
                either = np.fmax.reduce([v for v in (*readings.values(), values) if v is not None])
                if required or not self._is_text(cells, either[numeric], bad):
                    raise self._not_a_number(cells, int(bad.argmax()), required)
                return None
            written = readings[self._mark(cells, readings)]
            values = written if values is None else np.where(np.isnan(values), written, values)
        assert values is not None
        if (huge := np.abs(values) > np.finfo(np.float32).max).any():
            row = int(huge.argmax())
            text = cells.shown(row)[1:-1]
            raise self._table.fault(
                cells,
                row,
                f"is infinite, or too large for float32. If it stands for no value, give "
                f"{option('missing', [text])}.",
            )
        return values

    def _is_text(self, cells: Cells, numbers: np.ndarray, bad: np.ndarray) -> bool:
        """Whether a mix of numbers and words is a column of codes, not of spoilt measurements."""
        words = pc.count_distinct(pc.filter(cells.text, bad)).as_py()
        share = bad.sum() / (bad.sum() + len(numbers))
        if len(np.unique(numbers)) > _FEW:
            return bool(share > 0.1 and words > 2 * _FEW) or bool(share > 0.5 and words > _FEW)
        if share < 0.5 and (share < 0.05 or bad.sum() == words):
            return False
        if share < 0.5:
            self._table.notes.append(
                f"{quote(cells.name)} mixes numbers with {cells.shown(int(bad.argmax()))}, so it "
                f"was read as nominal. If that stands for no value, give {option('missing')}."
            )
        return True

    def _not_a_number(self, cells: Cells, row: int, required: bool) -> Exception:
        remedies = [f"{option('missing', [cells.shown(row)[1:-1]])} if it stands for no value"]
        if not required:
            remedies.append(f"{option('nominal', [cells.name])} if the column holds categories")
        if row < 3 and cells.declared is None:
            remedies.append(f"{option('header')} if the table starts further down")
        return self._table.fault(
            cells, row, f"is not a number. Mend it, or give {', or '.join(remedies)}."
        )

    def _mark(self, cells: Cells, readings: Readings) -> str:
        marks = _marks(readings)
        earlier = self._shown.get(cells.name)
        if self._is_rowwise:
            earlier = self._stated or self._table.decimal or "."
            if _OTHER[earlier] in marks:
                cause = f"needs {option('decimal', _OTHER[earlier])}, since no row may decide that."
                raise self._table.fault(cells, int(marks[_OTHER[earlier]].argmax()), cause)
        if len(marks) == 2 or (earlier and _OTHER[earlier] in marks):
            rarer = marks[_OTHER[earlier]] if earlier else min(marks.values(), key=np.count_nonzero)
            cause = "has another decimal mark than the rest of the column. Use one throughout."
            raise self._table.fault(cells, int(rarer.argmax()), cause)
        if marks or earlier:
            return self._shown.setdefault(cells.name, earlier or next(iter(marks)))
        differ = (readings["."] != readings[","]) & ~np.isnan(readings["."])
        if not differ.any():
            return "."
        if self._stated:
            return self._stated
        row, implied = int(differ.argmax()), self._table.decimal
        evident = next(iter(self._marks)) if len(self._marks) == 1 else None
        mark = evident or implied
        if mark is None:
            raise self._table.fault(
                cells,
                row,
                f"is ambiguous: {readings['.'][row]:.15g} with {option('decimal', '.')}, "
                f"or {readings[','][row]:.15g} with {option('decimal', ',')}.",
            )
        if implied and evident != implied and _OTHER[mark] in cells.shown(row):
            self._table.notes.append(
                f"{cells.shown(row)} in {quote(cells.name)} was read as {readings[mark][row]:.15g}."
                f" If it is a fraction, give {option('decimal', _OTHER[mark])}."
            )
        return mark


def _flags(cells: Cells) -> np.ndarray | None:
    """A column of words such as TRUE and no as 1 and 0, whether or not some cells are digits."""
    if cells.text is None or pc.count_distinct(cells.text[:_SAMPLE]).as_py() > _FEW:
        return None
    if not pc.match_substring_regex(pc.unique(cells.text), r"^\pL").true_count:
        return None
    codes, names = spellings(cells)
    words = [fold(canonical(name)) for name in names]
    if not _FLAGS.keys() >= set(words):
        return None
    return np.array([*(_FLAGS[word] for word in words), np.nan])[codes]


def _marks(readings: Readings) -> dict[str, np.ndarray]:
    """The decimal marks that some cells require, each with those cells."""
    valid = {mark: ~np.isnan(values) for mark, values in readings.items()}
    only = {mark: valid[mark] & ~valid.get(_OTHER[mark], np.False_) for mark in valid}
    return {mark: cells for mark, cells in only.items() if cells.any()}


def _readings(text: pa.Array) -> Readings:
    # Most columns are plain numbers whose first cells show the mark. They need no patterns.
    sample = text[:_SAMPLE]
    for mark in ".,":
        if _cast(sample, mark) is None or _has(text, _OTHER[mark]):
            continue
        if not _has(text, mark):
            if (values := _cast(text, ".")) is not None:
                return {".": values, ",": values}
        elif pc.match_substring_regex(sample, _pattern(_OTHER[mark])).false_count and (
            (values := _cast(text, mark)) is not None
        ):
            return {mark: values}

    encoded = text.dictionary_encode()
    bare, factor = _undecorated(encoded.dictionary)
    rows = encoded.indices.fill_null(len(bare)).to_numpy()
    return {mark: np.append(_parse(bare, mark) / factor, np.nan)[rows] for mark in ".,"}


def _has(text: pa.Array, mark: str) -> bool:
    return bool(pc.match_substring(text, mark).true_count)


def _cast(text: pa.Array, mark: str) -> np.ndarray | None:
    try:
        plain = text if mark == "." else pc.replace_substring(text, mark, ".")
        return plain.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _pattern(mark: str) -> str:
    group = f"[{_OTHER[mark]}{_SPACES}]"
    whole = rf"\d+|[1-9]\d{{0,2}}({group}\d{{3}})+"
    if mark == ".":
        whole += r"|[1-9]\d?(,\d\d)+,\d{3}"  # lakhs and crores
    return rf"^[-+]?(({whole})([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"


def _parse(text: pa.Array, mark: str) -> np.ndarray:
    valid = pc.if_else(pc.match_substring_regex(text, _pattern(mark)), text, None)
    digits = pc.replace_substring_regex(valid, f"[+{_OTHER[mark]}{_SPACES}]", "")
    return pc.replace_substring(digits, mark, ".").cast(pa.float64()).to_numpy(zero_copy_only=False)


def _undecorated(text: pa.Array) -> tuple[pa.Array, float]:
    """Numbers without their unit and with a leading minus, and what to divide them by."""
    if not pc.match_substring_regex(text, r"[−–()%$€£¥]|-$").true_count:
        return text, 1.0
    factor = 1.0
    units = [unit for unit in "%$€£¥" if _has(text, unit)]
    if len(units) == 1:
        # Among plain numbers, 5% could be 5 or 0.05, so only a whole column of them is read.
        plain = pc.match_substring_regex(text, r"^[^%]*[1-9][^%]*$").true_count
        if units != ["%"] or not plain:
            space = "[ \u00a0\u202f]?"
            text = pc.replace_substring_regex(text, rf"^([-−(]?)[{units[0]}]{space}", r"\1")
            text = pc.replace_substring_regex(text, rf"{space}[{units[0]}]([-)]?)$", r"\1")
            factor = 100.0 if units == ["%"] else 1.0
    for negative in (r"^[−–](.+)$", r"^\((.+)\)$", r"^(.+)-$"):
        text = pc.replace_substring_regex(text, negative, r"-\1")
    return text, factor
