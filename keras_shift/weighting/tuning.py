"""Choose a kernel's bandwidth and a ridge from held-out estimates of the ratio.

A ridge is searched as a multiple of 1/n + 1/m, the variance of the difference between the two
sample means. The multiple is a prior on the ratio's size that does not depend on n and m, so it
can be found on a subsample.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .kernel import Basis, median_gamma, subsample

GAMMAS = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0)  # multiples of `median_gamma`
RIDGES = np.logspace(2, -3, 11)  # multiples of `noise`, strongest first
ROWS = 3000  # of each sample
NO_SHIFT = 1e6  # a ridge that leaves all weights at 1

# (source features, target features, ridges) -> held-out ratios of both, with one column per ridge
HeldOut = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class _Choice(NamedTuple):
    """A basis with its best prior. `is_shift` says whether it clearly beats equal weights."""

    score: float
    basis: Basis
    prior: float
    is_shift: bool


def noise(source: np.ndarray, target: np.ndarray) -> float:
    """The variance of the difference between the means of a unit-variance feature."""
    return 1 / len(source) + 1 / len(target)


def leave_one_out(
    source: np.ndarray, target: np.ndarray, ridges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's least-squares ratio, 1 + φᵀ(C + ridge)⁻¹ mean φ(target), from the other rows.

    φ is centred on the source, and C is its covariance there. One eigendecomposition serves every
    ridge, and the Sherman-Morrison formula takes each row out.
    """
    n, m = len(source), len(target)
    centre = source.mean(axis=0)
    source, target = source - centre, target - centre
    values, vectors = np.linalg.eigh(source.T @ source / n)
    source, target = source @ vectors, target @ vectors
    inverse = 1 / (np.maximum(values, 0)[:, None] + ridges)
    coefficients = target.mean(axis=0)[:, None] * inverse
    leverage = np.square(source) @ inverse / n + 1 / n
    at_source = (1 + source @ coefficients) / np.maximum(1 - leverage, 1e-12) * (n - 1) / n
    at_target = 1 + (m * target @ coefficients - np.square(target) @ inverse) / (m - 1)
    return at_source, at_target


def tune(
    source: np.ndarray,
    target: np.ndarray,
    rng: np.random.Generator,
    centres: np.ndarray,
    gamma: float | str = "auto",
    ridge: float | str = "auto",
    *,
    make_basis: Callable[[np.ndarray, float], Basis] = Basis.nystrom,
    held_out: HeldOut = leave_one_out,
) -> tuple[Basis, float]:
    """Return a basis and a ridge, searching for whichever of `gamma` and `ridge` is "auto"."""
    unit = median_gamma(centres)
    if min(len(source), len(target)) < 2 or "auto" not in (gamma, ridge):  # nothing to hold out
        basis = make_basis(centres, unit if gamma == "auto" else float(gamma))
        return basis, NO_SHIFT if ridge == "auto" else float(ridge)

    gammas = [unit * factor for factor in GAMMAS] if gamma == "auto" else [float(gamma)]
    full_noise = noise(source, target)
    priors = RIDGES if ridge == "auto" else np.array([float(ridge) / full_noise])
    source, target = subsample(source, ROWS, rng), subsample(target, ROWS, rng)
    best: _Choice | None = None
    worse = 0
    for value in gammas:
        basis = make_basis(centres, value)
        scores, errors = _brier(
            *held_out(basis(source), basis(target), priors * noise(source, target))
        )
        i = int(np.argmin(scores))
        worse += 1
        if best is None or scores[i] < best.score:
            best, worse = _Choice(scores[i], basis, priors[i], scores[i] < -errors[i]), 0
        if worse == 2 and best.is_shift:  # narrower kernels fit it less well
            break
    assert best is not None
    keeps_ridge = best.is_shift or ridge != "auto"
    return best.basis, float(best.prior * full_noise) if keeps_ridge else NO_SHIFT


def _brier(at_source: np.ndarray, at_target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column of held-out ratios: its excess over equal weights, and a standard error.

    This is the Brier score of r / (1 + r) as the chance that a row is a target row. The true ratio
    minimises it. Unlike the estimators' own objectives it is bounded, so one target row far from
    the source cannot decide the choice.
    """
    losses = (
        np.square(1 - 1 / (1 + np.maximum(at_source, 0))) - 0.25,
        np.square(1 / (1 + np.maximum(at_target, 0))) - 0.25,
    )
    variance = np.sum([loss.var(axis=0, ddof=1) / len(loss) for loss in losses], axis=0)
    return np.sum([loss.mean(axis=0) for loss in losses], axis=0), np.sqrt(variance)
