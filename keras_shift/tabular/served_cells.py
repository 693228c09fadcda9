"""Reading cells of text as `predict` does, in the operations that any TensorFlow has.

Those know nothing of Unicode's normal forms or of folding case. So a cell is turned into a few
keys, letter by letter from a table, and each key is compared with those of a column's categories.
"""

import functools
import unicodedata
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import tensorflow as tf

from ..data import Coding, Column
from ..data.tables.cells.categories import NUMBER, WHOLE, canonical, is_number
from ..data.tables.cells.cleaning import PADDING, no_value_words
from ..data.tables.cells.matching import other_spellings
from ..data.tables.cells.missing import markers_in
from ..data.tables.coding import BYTE_VALUES, TEXT_BYTES
from ..data.tables.table import fold, number_text, tidy

_TRIMMED, _TIDY, _FOLDED, _WHOLE, _NUMBER = range(5)  # the kinds of key
_LETTERS = 0x30000  # beyond these, none has another form
_LONGEST_NUMBER = 31  # older versions of TensorFlow fail on more characters

_Match = tuple[int, str, int]  # a kind of key, its value, and the category's position or -1


def text_bytes(cells: tf.Tensor, column: Column, coding: Coding) -> tf.Tensor:
    """The features of a column of free text."""
    cells = _trimmed(cells)
    words = sorted(no_value_words(markers_in(column.name, coding.missing), ()))
    cells = tf.where(tf.reduce_any(cells[:, None] == words, axis=1), "", cells)
    cells = tf.strings.regex_replace(cells, r"\x00", "")
    codes = tf.io.decode_raw(cells, tf.uint8, fixed_length=TEXT_BYTES)
    return tf.cast(tf.reshape(codes, (-1, TEXT_BYTES)), tf.float32) / BYTE_VALUES


def one_hot(cells: dict[Column, tf.Tensor], coding: Coding) -> dict[Column, tf.Tensor]:
    """The features of each nominal column."""
    if not cells:
        return {}
    matches = {column: list(_matches(column, coding)) for column in cells}
    alphabet = {letter for each in matches.values() for _, key, _ in each for letter in key}
    keys = _keys(tf.concat(list(cells.values()), axis=0), alphabet)
    features = {}
    for column, own in zip(cells, tf.split(keys, len(cells)), strict=True):
        kinds, values, positions = zip(*matches[column], strict=True)
        is_match = tf.gather(own, kinds, axis=1) == values
        first = tf.reduce_min(tf.where(is_match, tf.range(len(kinds)), len(kinds)), axis=1)
        features[column] = tf.one_hot(
            tf.gather((*positions, -1), first), len(column.categories or ())
        )
    return features


def _matches(column: Column, coding: Coding) -> Iterator[_Match]:
    """What `clean` and then `match_names` look for, in their order."""
    known = column.categories or ()
    for word in sorted(no_value_words(markers_in(column.name, coding.missing), known)):
        yield _TRIMMED, word, -1
    yield from ((_TIDY, _decomposed(tidy(name)), at) for at, name in enumerate(known))
    yield from _canonical(_TIDY, ((canonical(name), at) for at, name in enumerate(known)))
    for at, name in enumerate(known):
        if is_number(name):
            yield _NUMBER, _bits(float(name.replace(",", ".")) + 0.0), at
    if not coding.keep_case:
        yield from ((_FOLDED, _decomposed(fold(name)), at) for at, name in enumerate(known))
        yield from _canonical(_FOLDED, other_spellings(known).items())


def _canonical(kind: int, names: Iterable[tuple[str, int]]) -> Iterator[_Match]:
    """A name that `canonical` can give is also matched by a number with decoration, as 3 by 3.0."""
    for name, at in names:
        yield kind, _decomposed(name), at
        if is_number(name) and number_text(value := float(name.replace(",", "."))) == name:
            yield _WHOLE, _bits(value), at


def _keys(cells: tf.Tensor, alphabet: set[str]) -> tf.Tensor:
    trimmed = _trimmed(tf.strings.unicode_transcode(cells, "UTF-8", "UTF-8"))
    visible = tf.strings.regex_replace(trimmed, _any_of("\0\u200b\ufeff"), "")
    spaced = tf.strings.regex_replace(visible, _any_of(_letters(str.isspace)) + "+", " ")
    spaced = tf.strings.strip(spaced)
    return tf.stack(
        [
            trimmed,
            _respelt(spaced, _decomposed, alphabet),
            _respelt(spaced, _folded, alphabet),
            _number(spaced, WHOLE.pattern, keep_sign=True),
            _number(trimmed, NUMBER.pattern, keep_sign=False),
        ],
        axis=1,
    )


def _trimmed(cells: tf.Tensor) -> tf.Tensor:
    return tf.strings.regex_replace(cells, f"^{_any_of(PADDING)}+|{_any_of(PADDING)}+$", "")


def _number(cells: tf.Tensor, pattern: str, *, keep_sign: bool) -> tf.Tensor:
    """As `_bits` for cells that fit the pattern, in any script's digits. -0 may differ from 0."""
    for digit in range(10):
        alike = (each for each in _letters(str.isdecimal) if int(each) == digit)
        cells = tf.strings.regex_replace(cells, _any_of(alike), str(digit))
    fits = tf.strings.regex_full_match(cells, pattern)
    for long, short in ((",", "."), (r"^([-+]?)0+(\d)", r"\1\2"), (r"(\.\d+?)0+$", r"\1")):
        cells = tf.strings.regex_replace(cells, long, short)
    fits &= tf.strings.length(cells) <= _LONGEST_NUMBER
    values = tf.strings.to_number(tf.where(fits, cells, "0"), tf.float64)
    bits = tf.bitcast(values, tf.int64)
    bits = bits if keep_sign else tf.where(values == 0, tf.zeros_like(bits), bits)
    return tf.where(fits, tf.strings.as_string(bits), "")


def _bits(value: float) -> str:
    return str(np.float64(value).view(np.int64))


def _respelt(cells: tf.Tensor, way: Callable[[str], str], alphabet: set[str]) -> tf.Tensor:
    """`way` of each cell that could become a word in this alphabet."""
    # An accent that is typed apart can be in any order, and is sorted by its class.
    table = {each: each for each in alphabet | {"\0"}}
    table |= {each: form for each, form in _forms(way).items() if alphabet.issuperset(form)}
    known = sorted(table)
    forms = np.zeros((len(known), max(map(len, table.values())), 2), np.int32) - 1
    for row, each in zip(forms, known, strict=True):
        row[: len(table[each])] = [(ord(part), unicodedata.combining(part)) for part in table[each]]

    letters = tf.strings.unicode_decode(cells, "UTF-8")
    codes = tf.constant(list(map(ord, known)))
    at = tf.searchsorted(codes, letters.values, side="right") - 1
    at = tf.where(tf.gather(codes, at) == letters.values, at, 0)  # no key holds a NUL
    parts = tf.gather(forms, at)
    places = tf.where(parts[..., 0] >= 0)
    rows = tf.gather(letters.value_rowids(), places[:, 0])
    codes, classes = tf.unstack(tf.gather_nd(parts, places), 2, axis=1)
    bases = rows + tf.cumsum(tf.cast(classes == 0, tf.int64))
    order = tf.argsort(256 * bases + tf.cast(classes, tf.int64), stable=True)
    ordered = tf.RaggedTensor.from_value_rowids(
        tf.gather(codes, order), rows, letters.nrows(), validate=False
    )
    return tf.strings.unicode_encode(ordered, "UTF-8")


def _decomposed(text: str) -> str:
    return unicodedata.normalize("NFD", text)


def _folded(text: str) -> str:
    return _decomposed(unicodedata.normalize("NFKC", text).casefold())


@functools.cache
def _forms(way: Callable[[str], str]) -> dict[str, str]:
    return {each: form for each in _letters(bool) if (form := way(each)) != each}


@functools.cache
def _letters(test: Callable[[str], bool]) -> str:
    return "".join(filter(test, map(chr, range(_LETTERS))))


def _any_of(letters: Iterable[str]) -> str:
    return "[" + "".join(rf"\x{{{ord(each):x}}}" for each in letters) + "]"
