"""Telling a shift in a layer's channels from the luck of which rows were sampled."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

_DIRECTIONS = 16

# The sizes of shift that `shrink` chooses among, as multiples of the sample's noise variance.
_SHIFT_SIZES = np.r_[0, np.logspace(-1.5, 7, 35)][:, None]


@dataclass(frozen=True, eq=False)
class Noise:
    """The covariance of one row's statistics about those of its class.

    Rows differ mostly along a few directions, such as brightness. A shift along any other stands
    out even in a handful of rows.

    Attributes:
        directions: The main ones, of shape `(channels, rank)`.
        variances: The variance along each, and lastly the one along every other direction.
    """

    directions: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(cls, deviations: np.ndarray) -> Self:
        """From the deviations of many rows, of shape `(rows, channels)`."""
        rows, channels = deviations.shape
        rank = min(_DIRECTIONS, channels // 2, rows // 8)
        _, lengths, directions = np.linalg.svd(deviations, full_matrices=False)
        variances = lengths**2 / rows
        # Channels that are exact copies of others would otherwise turn rounding into evidence.
        least = max(0.01 * variances.sum() / channels, 1e-8)
        other = max(variances[rank:].sum() / (channels - rank), least)
        kept = directions[:rank].T.astype("float32", order="C")
        return cls(kept, np.append(np.maximum(variances[:rank], other), other))

    def surprise(self, gap: np.ndarray) -> np.ndarray:
        """The squared Mahalanobis length of `gap` per channel: about 1 for one row's deviation."""
        return (self._split(gap)[1] / self.variances).sum(-1) / gap.shape[-1]

    def shrink(self, gap: np.ndarray, rows: float) -> np.ndarray:
        """The expected shift, given that the mean of `rows` rows is `gap` away from its place.

        The size of the shift is the one that makes `gap` likeliest (empirical Bayes). So a gap that
        noise explains is ignored, and a far larger one is believed whole, however few the rows.
        """
        along, squares = self._split(gap)
        shift, both, penalty = self._hypotheses
        likeliest = (penalty + rows * (squares / both).sum(1)).argmin()
        trust = shift[likeliest] / both[likeliest]
        return trust[-1] * gap + self.directions @ ((trust[:-1] - trust[-1]) * along)

    def _split(self, gap: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The parts of `gap` along the directions, and the squares that go with `variances`."""
        along = gap @ self.directions
        other = np.square(gap).sum(-1, keepdims=True) - np.square(along).sum(-1, keepdims=True)
        return along, np.concatenate([np.square(along), np.maximum(other, 0)], -1)

    @cached_property
    def _hypotheses(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each size: the variances of the shift, those with noise, and their log-determinant.

        Half of a shift is expected along the directions in which rows vary, and half anywhere.
        """
        channels, rank = self.directions.shape
        repeats = np.append(np.ones(rank), channels - rank)
        shift = _SHIFT_SIZES * (self.variances + self.variances @ repeats / channels) / 2
        return shift, shift + self.variances, np.log(shift + self.variances) @ repeats
