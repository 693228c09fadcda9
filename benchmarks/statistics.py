"""Means with standard errors, and paired tests between methods."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

LEVEL = 0.05
FEWEST_SEEDS = 3


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds. Its standard error is NaN for one seed."""

    mean: float
    error: float
    count: int

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        count = len(values)
        error = np.std(values, ddof=1) / math.sqrt(count) if count > 1 else math.nan
        return cls(float(np.mean(values)), float(error), count)


def mean_and_error(values: Sequence[float] | np.ndarray, digits: int = 3) -> str:
    """The mean, and for several values its standard error, as text."""
    estimate = Estimate.of(list(values))
    error = f" ± {estimate.error:.{digits}f}" if estimate.count > 1 else ""
    return f"{estimate.mean:.{digits}f}{error}"


def gain_p_value(gain: Estimate, *, test_per_train: float = 0.0, resolution: float = 0.0) -> float:
    """The one-sided p-value of a paired t-test against "no gain". NaN for too few seeds.

    Seeds that redraw the split reuse the same rows, so their differences are not independent, and
    the plain test calls any quirk of the sample significant once there are enough seeds. This is
    the corrected test of Nadeau and Bengio (2003), in which the variance of the mean is
    s² (1 / seeds + test rows / training rows).

    Args:
        gain: The mean of the per-seed differences.
        test_per_train: Test rows per training row; 0 where every seed has the same test set.
        resolution: The smallest step of the score, and a floor for s. A few seeds may well agree
            exactly on a small test set, and that is no proof.
    """
    if gain.count < FEWEST_SEEDS:
        return math.nan
    spread = max(gain.error * math.sqrt(gain.count), resolution, 1e-12)
    t = gain.mean / (spread * math.sqrt(1 / gain.count + test_per_train))
    return float(stdtr(gain.count - 1, -t))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values for their number (Holm 1979). NaN, a test not made, stays NaN."""
    p = np.array(p_values, float)
    order = np.argsort(p)[: np.isfinite(p).sum()]
    p[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)), 1)
    return p.tolist()
