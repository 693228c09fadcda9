"""Wild cells, such as 5230 for 52.30, of which one would outweigh all the other rows."""

import numpy as np

from ....disclosure import FEWEST_ROWS
from ....text import listing, quote
from ..options import Options
from ..scaler import KNEE
from ..table import Cells, Table, number_text
from .missing import TAIL, if_real, is_as_written, place_of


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
        tail = distinct[inner] - distinct[np.maximum(inner - TAIL, 0)]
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
        f"far from the other values that it counts as no label, in {place_of(table, rows)}. "
        + if_real(cells)
    )
    return np.where(rows, np.nan, values)
