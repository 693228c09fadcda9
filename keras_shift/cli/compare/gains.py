"""How sure a gain is, when both the seeds and the test rows are samples."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from ..statistics import LEVEL

FEWEST_SEEDS = 3


@dataclass(frozen=True)
class Gain:
    """A mean of paired differences. Its error is NaN where the data cannot give one."""

    mean: float
    error: float
    freedom: float

    @property
    def is_tested(self) -> bool:
        return not math.isnan(self.error)

    @property
    def p_value(self) -> float:
        """One-sided, against "no gain"."""
        return float(stdtr(self.freedom, -self.mean / max(self.error, 1e-12)))

    @property
    def interval(self) -> tuple[float, float]:
        """At 95%."""
        margin = self.error * float(stdtrit(self.freedom, 1 - LEVEL / 2))
        return self.mean - margin, self.mean + margin


def from_blocks(differences: np.ndarray, left_out: np.ndarray) -> Gain:
    """The gain, from each seed's difference and the same without each block of test rows.

    A row is in one block for all seeds, so the jackknife over blocks of the mean over seeds gives
    the test rows' variance, however much the seeds' test sets overlap.
    """
    seeds, blocks = left_out.shape
    mean = left_out.mean(axis=0)
    apart = (left_out - mean).var(axis=1).sum() / (seeds * max(seeds - 1, 1))
    return _combined(differences, (blocks - 1) * mean.var(), (blocks - 1) * apart, blocks - 1)


def from_accuracies(ours: np.ndarray, theirs: np.ndarray, test_rows: int, share: float) -> Gain:
    """The gain for records that hold no blocks, as if the methods erred on unrelated rows.

    `share` is that of one seed's test rows which another seed also tests on.
    """
    of_one = sum(each.mean() * (1 - each.mean()) for each in (ours, theirs)) / test_rows
    return _combined(ours - theirs, of_one * (share + (1 - share) / len(ours)), 0, test_rows)


def from_seeds(differences: np.ndarray, test_per_train: float) -> Gain:
    """The same for any other score, by Nadeau and Bengio's (2003) corrected t-test."""
    if (seeds := len(differences)) < FEWEST_SEEDS:
        return Gain(float(differences.mean()), math.nan, math.nan)
    error = differences.std(ddof=1) * math.sqrt(1 / seeds + test_per_train)
    return Gain(float(differences.mean()), float(error), seeds - 1)


def _combined(differences: np.ndarray, of_rows: float, known: float, freedom: int) -> Gain:
    """Add the variance between seeds to the test rows', with Satterthwaite's degrees of freedom.

    `known` is what the test rows alone put between the seeds. A few seeds may agree better than
    that by chance, so it is a floor. It counts twice, which errs on the side of caution.
    """
    if (seeds := len(differences)) < FEWEST_SEEDS:
        return Gain(float(differences.mean()), math.nan, math.nan)
    of_seeds = max(differences.var(ddof=1) / seeds, known)
    variance = of_rows + of_seeds
    doubt = (of_rows**2 + known**2) / freedom + (of_seeds**2 - known**2) / (seeds - 1)
    total_freedom = variance**2 / doubt if doubt else seeds - 1
    return Gain(float(differences.mean()), math.sqrt(variance), float(total_freedom))
