"""Operations on a vector of weights."""

from typing import Any

import numpy as np


class CollapsedWeightsWarning(UserWarning):
    """The weights cannot be trusted: a few rows hold them all, or the samples hardly overlap."""


def checked(weights: Any) -> np.ndarray:
    """Return `weights` as a float vector that averages 1."""
    weights = np.asarray(weights, dtype=float)
    if weights.ndim != 1:
        raise ValueError(f"`weights` must have one number per row. Received shape {weights.shape}.")
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise ValueError("`weights` must be finite, non-negative and not all zero.")
    weights = weights / weights.max()
    return weights / weights.mean()


def effective_sample_size(weights: Any) -> float:
    """How many equally weighted rows these weights are worth: (Σw)² / Σw².

    Args:
        weights: One non-negative number per row.

    Example:
        >>> effective_sample_size([1, 1, 0, 0])
        2.0
    """
    weights = checked(weights)
    return float(weights.sum() ** 2 / np.square(weights).sum())


def flatten(weights: Any, exponent: float) -> np.ndarray:
    """Raise weights to a power and rescale them to average 1, trading bias for variance.

    Args:
        weights: One non-negative number per row.
        exponent: From 0, which gives equal weights, to 1, which keeps them.

    Example:
        >>> flatten([1, 9], 0.5)
        array([0.5, 1.5])
    """
    if not 0 <= exponent <= 1:
        raise ValueError(f"`exponent` must be between 0 and 1. Received: {exponent!r}.")
    return checked(checked(weights) ** exponent)


def clipped_scale(weights: np.ndarray, limit: float) -> float:
    """The factor c for which min(c · weights, limit) averages 1. Weights must be positive."""
    ascending = np.sort(weights)
    n = len(weights)
    # With the k smallest weights left unclipped, c = (n - (n - k) · limit) / their sum. Any other
    # k than the right one overstates the clipped mean, and so understates c.
    unclipped = np.arange(1, n + 1)
    return float(np.max((n - (n - unclipped) * limit) / np.cumsum(ascending)))
