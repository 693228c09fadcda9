"""A Gaussian that stands for some rows, with a covariance of low rank plus a diagonal."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.special

from . import categories

FEWEST_ROWS = 5
_ROWS_PER_DIRECTION = 4  # with a direction for every row, the component would span the rows


@dataclass(frozen=True)
class Component:
    """The moments of rows that are flattened to one axis of features.

    Attributes:
        label: The rows' class, or −1 if they are of several.
        rows: How many rows it was measured on.
        weight: The summed sample weight that it stands for.
        mean, deviation, low, high: Of each feature.
        loadings: `(rank, features)`. The correlation of two features is the inner product of their
            columns. They lie between −1 and 1, so float16 holds them.
        groups: The features that code categories; see `categories`.
    """

    label: int
    rows: int
    weight: float
    mean: np.ndarray
    deviation: np.ndarray
    low: np.ndarray
    high: np.ndarray
    loadings: np.ndarray
    groups: np.ndarray

    @classmethod
    def of(
        cls, x: np.ndarray, weights: np.ndarray, label: int, groups: np.ndarray, rank: int
    ) -> Self:
        share = (weights / weights.sum())[:, None]
        mean = (share * x).sum(0)
        spread = (np.sqrt(share) * (x - mean)).astype(np.float32)
        deviation, low, high = np.sqrt(np.square(spread, dtype=float).sum(0)), x.min(0), x.max(0)
        loadings = _loadings(
            spread, deviation, high - low, min(rank, len(x) // _ROWS_PER_DIRECTION)
        )
        groups = np.where(low < high, groups, -1).astype(np.int32)
        mean, deviation, low, high = np.array([mean, deviation, low, high], np.float32)
        return cls(
            label, len(x), float(weights.sum()), mean, deviation, low, high, loadings, groups
        )

    def merged(self, other: Self, rank: int) -> Self:
        """One component with the mean and variances of both, and their leading directions."""
        rows, weight = self.rows + other.rows, self.weight + other.weight
        a, b = self.weight / weight, other.weight / weight
        gap = other.mean - self.mean.astype(float)
        mean = self.mean + b * gap
        variances = (np.square(each.deviation, dtype=float) for each in (self, other))
        deviation = np.sqrt(a * next(variances) + b * next(variances) + a * b * gap**2)
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        spread = np.vstack(
            [
                np.sqrt(a) * self.deviation * self.loadings,
                np.sqrt(b) * other.deviation * other.loadings,
                np.sqrt(a * b) * gap,
            ]
        )
        loadings = _loadings(spread, deviation, high - low, min(rank, rows // _ROWS_PER_DIRECTION))
        has_two_values = self._keeps_to(low, high) & other._keeps_to(low, high) & (low < high)
        on_share = np.where(has_two_values, _divided(mean - low, high - low), np.nan)
        groups = categories.joined_groups(self.groups, other.groups, on_share).astype(np.int32)
        label = self.label if self.label == other.label else -1
        mean, deviation, low, high = np.array([mean, deviation, low, high], np.float32)
        return type(self)(label, rows, weight, mean, deviation, low, high, loadings, groups)

    def _keeps_to(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The features in which every row is at `low` or at `high`."""
        ends = [(end == low) | (end == high) for end in (self.low, self.high)]
        return ends[0] & ends[1] & ((self.groups >= 0) | (self.low == self.high))

    def with_rank(self, rank: int) -> Self:
        return replace(self, loadings=self.loadings[:rank])

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        loadings = self.loadings.astype(np.float32)
        alone = np.sqrt(np.maximum(1 - np.square(loadings).sum(0), 0))
        scores = rng.standard_normal((count, len(loadings)), np.float32) @ loadings
        scores += alone * rng.standard_normal((count, len(alone)), np.float32)
        ends = (_divided(end - self.mean, self.deviation) for end in (self.low, self.high))
        centre, scale = _before_clipping(*ends)
        x = np.clip(self.mean + self.deviation * (centre + scale * scores), self.low, self.high)
        if (self.groups >= 0).any():
            on_share = _divided(self.mean - self.low, self.high - self.low)
            is_on = categories.chosen(scores, on_share, self.groups, rng)
            x = np.where(self.groups < 0, x, np.where(is_on, self.high, self.low))
        return x


def _before_clipping(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and scale of Gaussians that have mean 0 and deviation 1 once they are clipped.

    A dark pixel or a count is 0 in many rows. Clipping the plain Gaussian would raise its mean.
    """
    centre, scale = np.zeros(len(low)), np.ones(len(low))
    for _ in range(10):
        a, b = (low - centre) / scale, (high - centre) / scale
        below, above = scipy.special.ndtr(a), scipy.special.ndtr(-b)
        at_a, at_b = (np.exp(-end * end / 2) / np.sqrt(2 * np.pi) for end in (a, b))
        inside = np.maximum(1 - below - above, 1e-6)
        mean = a * below + b * above + at_a - at_b
        square = a * a * below + b * b * above + inside + a * at_a - b * at_b
        ratio = np.clip(1 / np.sqrt(np.maximum(square - mean**2, 1e-12)) / scale, 0.7, 1.4)
        # Newton's step on the mean, allowing for what the new scale does to it.
        miss = centre + scale * mean + (at_a - at_b) * scale * (ratio - 1)
        centre, scale = centre - np.clip(miss / inside, -scale, scale), scale * ratio
    return centre.astype(np.float32), scale.astype(np.float32)


def leading_directions(spread: np.ndarray, rank: int) -> np.ndarray:
    """`rank` rows `D` for which `Dᵀ D` is nearest to `spreadᵀ spread`, the largest first."""
    rank = min(rank, *spread.shape)
    if min(spread.shape) > 2 * rank + 64:  # subspace iteration is faster
        basis = np.random.default_rng(0).standard_normal((len(spread), rank + 16), np.float32)
        for _ in range(2):
            basis = np.linalg.qr(spread @ (spread.T @ basis))[0]
        spread = basis.T @ spread
    elif len(spread) > spread.shape[1]:
        spread = np.asarray(np.linalg.qr(spread, "r"))
    vectors = np.linalg.eigh(spread @ spread.T)[1]
    return vectors.T[::-1][:rank] @ spread


def _loadings(spread: np.ndarray, deviation: np.ndarray, span: np.ndarray, rank: int) -> np.ndarray:
    """Features are compared on their ranges, so that no column's unit decides the directions."""
    directions = leading_directions(_divided(spread, span).astype(np.float32), rank)
    return (directions * _divided(span, deviation)).astype(np.float16)


def _divided(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """`part / whole`, and 0 where `whole` is 0."""
    return part / np.where(whole > 0, whole, np.inf)
