"""Sums over rows, to which any one row adds a vector no longer than `SENSITIVITY`.

They are exact sums of whole numbers, so no rounding lets a row move them further.
"""

import numpy as np

from .budget import SENSITIVITY

_GRID = 2**13  # steps in a row's greatest length
_DIAGONAL, _BESIDE = 5, 7  # 7/5 is just under √2, and each such product stands in two places
_ROWS_AT_ONCE = 2**16  # whose sums of products float64 holds exactly


def counts(bins: np.ndarray, size: int) -> np.ndarray:
    """How many rows fall in each bin."""
    return np.bincount(bins, minlength=size).astype(np.int64) * SENSITIVITY


def by_class(z: np.ndarray, y: np.ndarray, classes: int) -> np.ndarray:
    """Each class's sum of `clipped` rows, one class after another."""
    total = np.zeros((classes, z.shape[1]), np.int64)
    np.add.at(total, y, clipped(z).astype(np.int64))
    return total.ravel() * (SENSITIVITY // _GRID)


def products(z: np.ndarray) -> np.ndarray:
    """The upper triangle of `Σ z zᵀ`, over the `clipped` rows. `as_matrix` reads it."""
    total = np.zeros((z.shape[1],) * 2, np.int64)
    for start in range(0, len(z), _ROWS_AT_ONCE):
        part = clipped(z[start : start + _ROWS_AT_ONCE])
        total += (part.T @ part).astype(np.int64)
    return (total * _weights(len(total)))[np.triu_indices(len(total))]


def as_matrix(released: np.ndarray, width: int) -> np.ndarray:
    """The symmetric matrix that a release of `products` stands for."""
    upper = np.zeros((width, width))
    upper[np.triu_indices(width)] = released
    return (upper + np.triu(upper, 1).T) * _DIAGONAL / _weights(width)


def clipped(z: np.ndarray) -> np.ndarray:
    """Each row, shortened to a length of 1 if it is longer, in whole steps of the grid."""
    z = np.where(np.isfinite(z), z, 0).astype(float)
    lengths = np.maximum(np.linalg.norm(z, axis=1, keepdims=True), 1)
    return np.trunc(z / lengths * (_GRID - 1e-3))


def _weights(width: int) -> np.ndarray:
    return np.where(np.eye(width, dtype=bool), _DIAGONAL, _BESIDE)
