"""Means with standard errors, and Holm's adjustment."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

LEVEL = 0.05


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


def shown(estimate: Estimate, sign: str = "", digits: int = 1) -> str:
    """The mean, and for several values its standard error, as text."""
    error = f" ± {estimate.error:.{digits}f}" if estimate.count > 1 else ""
    return f"{estimate.mean:{sign}.{digits}f}{error}"


def mean_and_error(values: Sequence[float] | np.ndarray, digits: int = 3, sign: str = "") -> str:
    """`shown` for these values. It is empty if there are none."""
    return shown(Estimate.of(list(values)), sign, digits) if len(values) else ""


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values for their number (Holm 1979). NaN, a test not made, stays NaN."""
    p = np.array(p_values, float)
    order = np.argsort(p)[: np.isfinite(p).sum()]
    p[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)), 1)
    return p.tolist()
