"""A site's classes as Gaussians with one covariance, from noised sums alone.

The rows are only ever passed to `sums`, and those only to `Budget.release`. Every choice between
two releases follows from the earlier ones, and so costs nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from ..disclosure import FEWEST_ROWS
from . import sums
from .budget import Budget

# Shares of the budget. The classes' sums and the products divide what the others leave.
_COUNTS, _RADIUS, _CENTRE, _WHITENING = 0.06, 0.015, 0.05, 0.35
_MEANS_OF_REST = 0.55

_ENOUGH_TO_LOOK = 300  # rows for each unit of noise, from which it pays to find centre and radius
_ENOUGH_TO_WHITEN = 3  # such rows for each input
_USUAL_RADIUS, _CLIP = 0.6, 0.85  # of a scaled row's usual length; of the commonest length
_LENGTHS = 2.0 ** (np.arange(-30, 50) / 3)
_RIDGE = 0.2  # of the most that noise adds to an eigenvalue


class Gaussians(NamedTuple):
    """What a site releases.

    Attributes:
        rows: Each class's number of rows. 0 where noise hides whether there are any.
        means: Each class's.
        root: A matrix `R`, for which `Rᵀ R` is the covariance within the classes.
    """

    rows: np.ndarray
    means: np.ndarray
    root: np.ndarray

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """About `count` rows and their classes, in opposite pairs, which have the exact means."""
        pairs = np.maximum(self.rows / self.rows.sum() * count / 2, FEWEST_ROWS) * (self.rows > 0)
        y = np.repeat(np.arange(len(pairs)), pairs.round().astype(int))
        offsets = rng.standard_normal((len(y), len(self.root))) @ self.root
        x, order = (
            np.r_[self.means[y] + offsets, self.means[y] - offsets],
            rng.permutation(2 * len(y)),
        )
        return x[order].astype(np.float32), np.r_[y, y][order]


def fewest_rows(budget: Budget, width: int) -> int:
    """The rows below which the noise on a class's mean is over half as long as a row."""
    return math.ceil(2 * budget.deviation((1 - _COUNTS) * _MEANS_OF_REST) * math.sqrt(width))


def released(
    x: np.ndarray, y: np.ndarray, classes: int, budget: Budget, *, is_scaled: bool
) -> Gaussians:
    """Spends the whole budget on the rows `x` of the classes `y`.

    If `is_scaled`, each input is known to have a mean near 0 and a deviation near 1.
    """
    x, width = np.where(np.isfinite(x), x, 0).astype(float), x.shape[1]
    counts = budget.release(sums.counts(y, classes), _COUNTS)
    total = max(counts.sum(), FEWEST_ROWS)
    is_present = (counts > 2 * budget.deviation(_COUNTS)) | (counts == counts.max())

    # The noise is in proportion to the longest row, so rows are first made short and alike.
    centre, radius, back = np.zeros(width), _USUAL_RADIUS * math.sqrt(width), np.eye(width)
    power = total / budget.scale
    if power > _ENOUGH_TO_LOOK or not is_scaled:
        radius = _radius(x, budget)
        centre = budget.release(sums.by_class(x / radius, 0 * y, 1), _CENTRE) * radius / total
        x = x - centre
        radius = _radius(x, budget)
    if power > max(_ENOUGH_TO_LOOK, _ENOUGH_TO_WHITEN * width):
        matrix, noise = _products(x / radius, budget, _WHITENING)
        values, axes = np.linalg.eigh(matrix)
        stretch = np.sqrt(np.maximum(values / noise, 1))
        x, back = x @ axes / stretch, (axes * stretch).T
        radius = _radius(x, budget)

    class_sums = sums.by_class(x / radius, y, classes)
    class_sums = budget.release(class_sums, _MEANS_OF_REST * budget.left).reshape(classes, width)
    matrix, noise = _products(x / radius, budget, budget.left)

    means = class_sums / np.maximum(counts, 1)[:, None] * is_present[:, None]
    values, axes = np.linalg.eigh(matrix - class_sums.T @ means)
    is_noise = values < noise  # these tell only their mean
    values[is_noise] = max(values[is_noise].sum(), 0) / max(is_noise.sum(), 1)
    root = (axes * np.sqrt((values + _RIDGE * noise) / total)).T
    rows = np.maximum(counts, 1) * is_present
    return Gaussians(rows, radius * means @ back + centre, radius * root @ back)


def _radius(x: np.ndarray, budget: Budget) -> float:
    """The length to which rows are clipped, from a histogram of their lengths."""
    bins = np.searchsorted(np.sqrt(_LENGTHS[1:] * _LENGTHS[:-1]), np.linalg.norm(x, axis=1))
    histogram = budget.release(sums.counts(bins, len(_LENGTHS)), _RADIUS)
    return _CLIP * _LENGTHS[np.convolve(histogram, [1, 2, 3, 2, 1], "same").argmax()]


def _products(z: np.ndarray, budget: Budget, share: float) -> tuple[np.ndarray, float]:
    """`Σ z zᵀ`, and the largest eigenvalue that the noise alone would give it."""
    width = z.shape[1]
    matrix = sums.as_matrix(budget.release(sums.products(z), share), width)
    return matrix, budget.deviation(share) * math.sqrt(2 * width)
