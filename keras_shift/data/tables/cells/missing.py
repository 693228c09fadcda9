"""Numbers that are no measurements: codes for "no value", such as -999, and slips of the hand."""

import contextlib
from collections.abc import Iterable

import numpy as np

from ....disclosure import FEWEST_ROWS
from ....text import counted, listing, quote
from ....wording import option
from ..coding import Coding
from ..options import Options
from ..scaler import KNEE
from ..table import Cells, Table, fold_name, number_text

_NINES = [999.0, 999.9, 999.99, 9999.0, 9999.9, 9999.99, *(10.0**n - 1 for n in range(5, 10))]
_CODES = np.array([-99.0, -99.9, -99.99, *_NINES, *(-code for code in _NINES)], np.float32)
_SHORT_CODES = np.array([-1, -9, 99], np.float32)  # often real, so only a whole column can tell
_FAR = 6.0  # of the coding's standard deviations
_TAIL = 10  # different values, whose span says how thinly a column's end is filled


def markers_in(column: str, missing: Iterable[str]) -> list[str]:
    """Those of the `missing` values that hold for a column. `chol=0` holds for `chol` alone."""
    missing = list(missing)
    pairs = (marker.rpartition("=") for marker in missing if "=" in marker)
    return missing + [v.strip() for name, _, v in pairs if fold_name(name) == fold_name(column)]


def numbers_among(markers: Iterable[str]) -> list[float]:
    """The markers of no value that are numbers, such as -999."""
    numbers = []
    for marker in markers:
        with contextlib.suppress(ValueError):
            numbers.append(float(marker))
    return numbers


def no_value_numbers(coding: Coding, column: str) -> list[float]:
    """The numbers that mean "no value" in one of a coding's numeric columns.

    They are those named as `missing`, and the usual codes where they are far outside its scale.
    """
    at, scaler = coding.numeric[column], coding.scaler
    codes = np.sign(_CODES) * np.log1p(np.abs(_CODES)) if scaler.log_[at] else _CODES
    is_far = np.abs(codes - scaler.mean_[at]) > _FAR * scaler.scale_[at]
    return numbers_among(markers_in(column, coding.missing)) + _CODES[is_far].tolist()


def is_code(values: np.ndarray) -> np.ndarray:
    """Which values look like a code in any column, such as -999 and 9999."""
    return np.isin(np.asarray(values, np.float32), _CODES)


def codes_in(values: np.ndarray) -> list[float]:
    """The usual codes for "no value" that stand apart from a column's other values."""
    values = values.astype(np.float32)
    is_suspect = is_code(values) | np.isin(values, _SHORT_CODES)
    if not is_suspect.any():
        return []
    ordinary = np.unique(values[~is_suspect & ~np.isnan(values)]).astype(float)
    is_enough = len(ordinary) > 1 and len(values) >= FEWEST_ROWS
    if not is_enough or 2 * (ordinary % 10 == 9).sum() > len(ordinary):  # as prices do
        return []
    return [code for code in np.unique(values[is_suspect]).tolist() if _is_apart(code, ordinary)]


def without_codes(
    table: Table, cells: Cells, values: np.ndarray, options: Options, known: Iterable[float] = ()
) -> np.ndarray:
    """The column with NaN for its codes, and for the `known` ones. `table.codes` gets the common.

    Of a file that is read in parts, only the known are taken, so that no row's answer depends on
    the other rows.
    """
    if is_as_written(cells, options):
        return values
    narrow = values.astype(np.float32)
    codes = np.unique(narrow[np.isin(narrow, np.array(list(known), np.float32))]).tolist()
    for code in sorted({*codes, *codes_in(values)}):
        rows, text = narrow == np.float32(code), number_text(np.float32(code))
        marker = f"{cells.name}={text}"
        if code in codes or not options.in_parts:
            values = np.where(rows, np.nan, values)
            place = "" if options.in_parts else f" in {_place(table, rows)}"
            table.codes += [marker] * bool(rows.sum() >= FEWEST_ROWS)
            note = f'was read as a code for "no value"{place}. {_remedy(cells)}'
        else:
            note = f'may be a code for "no value". If so, give {option("missing", [marker])}.'
        table.notes.append(f"In {quote(cells.name)}, {text} {note}")
    return values


def wild(values: np.ndarray) -> np.ndarray:
    """Which few of a column's values lie so far beyond the rest that they would outweigh them."""
    ordered = np.sort(values[~np.isnan(values)]).astype(float)
    most = max(len(ordered) // 50, min(len(ordered) // FEWEST_ROWS, 2))
    middle = ordered[most : len(ordered) - most]
    is_wild = np.zeros(len(values), bool)
    if not most or len(np.unique(middle)) < 3:
        return is_wild
    for sign in (1, -1):
        distinct = np.unique(sign * ordered[most:] if sign > 0 else -ordered[:-most])
        inner = np.arange(np.searchsorted(distinct, (sign * middle).max()), len(distinct) - 1)
        inner = inner[1 - FEWEST_ROWS :]  # more different values are a population, and no slips
        tail = distinct[inner] - distinct[np.maximum(inner - _TAIL, 0)]
        least_gap = np.maximum(3 * tail, (distinct[inner] - distinct[0]) / 2)
        if len(edges := inner[distinct[inner + 1] - distinct[inner] > least_gap]):
            is_wild |= sign * values > distinct[edges[0]]
    return is_wild


def tamed(scaled: np.ndarray) -> np.ndarray:
    """A table's scaled inputs to learn from, with `wild` cells drawn in to the others."""
    if scaled.ndim != 2:
        return scaled
    scaled = scaled.copy()
    for column in (scaled[:, at] for at in np.flatnonzero((np.abs(scaled) > KNEE).any(0))):
        others = column[~wild(column)]
        column.clip(others.min(), others.max(), out=column)
    return scaled


def without_wild_targets(
    table: Table, cells: Cells, values: np.ndarray, options: Options
) -> np.ndarray:
    """A quantity to predict, with NaN for its `wild` values. One would outweigh all other rows."""
    rows = wild(values)
    if rows.any() and (rest := values[~rows & (values > 0)]).size and not (values < 0).any():
        # The top of a long tail, as of costs, is ordinary on a logarithmic scale.
        rows &= wild(np.log(np.where(values > 0, values, np.nan))) | (values > 10 * rest.max())
    if is_as_written(cells, options) or not rows.any():
        return values
    table.notes.append(
        f"In {quote(cells.name)}, {listing(map(number_text, np.unique(values[rows])), 3)} is so "
        f"far from the other values that it counts as no label, in {_place(table, rows)}. "
        + _remedy(cells)
    )
    return np.where(rows, np.nan, values)


def is_as_written(cells: Cells, options: Options) -> bool:
    """Whether the user, or a format that declares its types, vouches for a column's numbers."""
    named = [part for name in options.as_written for part in (name, *name.split(","))]
    return cells.declared is not None or fold_name(cells.name) in map(fold_name, named)


def _is_apart(code: float, ordinary: np.ndarray) -> bool:
    if code <= -99 and ordinary[0] >= 0:
        return True
    ordered = -ordinary[::-1] if code < 0 else ordinary
    gap, span = abs(code) - ordered[-1], ordered[-1] - ordered[0]
    if code == 99 or len(ordered) <= _TAIL:
        return bool(gap > span * max(_TAIL / len(ordered), 1))
    is_plausible = code in _SHORT_CODES and ordinary[0] < 0
    return not is_plausible and bool(gap > 2 * (ordered[-1] - ordered[-_TAIL]))


def _place(table: Table, rows: np.ndarray) -> str:
    return f"{counted(int(rows.sum()), 'row')}, the first at {table.where(int(rows.argmax()))}"


def _remedy(cells: Cells) -> str:
    return f"If it is real, give {option('as_written', [cells.name])}."
