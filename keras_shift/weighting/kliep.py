"""The Kullback-Leibler importance estimation procedure."""

from collections.abc import Callable

import numpy as np

from .base import KernelRatioEstimator
from .kernel import gram, landmarks
from .newton import minimise
from .tuning import tune


class KLIEP(KernelRatioEstimator):
    """Weights for training rows under which a target sample is most likely (Sugiyama et al. 2008).

    KLIEP is the Kullback-Leibler importance estimation procedure. Call `fit(x_source, x_target)`,
    and train with `weights_` as the sample weights. They estimate p_target(x) / p_source(x).

    With φ the Nyström features of a Gaussian kernel, the ratio is r(x) = exp(φ(x)ᵀα) / Z, where Z
    makes it average 1 over the source. α maximises

        mean(log r(target)) − ½ ridge · ‖α‖²

    which minimises the KL divergence from the target to the weighted source.

    Args:
        gamma: γ in the kernel exp(−γ‖x − x'‖²), on standardised columns. "auto" cross-validates.
        ridge: The pull towards equal weights. "auto" cross-validates.
        rank: The number of Nyström features.
        features: A function from rows to the features to match, such as a Keras model. By default
            the rows are flattened.
        standardize: Whether to scale each column to unit variance over both samples.
        clip: The largest weight allowed. The others are rescaled to keep the mean at 1.
        flatten: An exponent for the weights, from 0 (all equal) to 1 (unchanged).
        random_state: A seed or a NumPy generator. Global random state is never used.

    Attributes:
        weights_: One weight per source row. They average 1.
        effective_sample_size_: The number of equally weighted rows that they are worth.
        gamma_: The γ used.
        ridge_: The ridge used.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> kliep = KLIEP().fit(rng.normal(size=(500, 1)), rng.normal(0.5, size=(500, 1)))
        >>> low, high = kliep.predict([[-1.0], [1.0]])
        >>> bool(low < 1 < high)
        True
    """

    def _fit(self, source: np.ndarray, target: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        centres = landmarks(source, target, self.rank, rng)
        self._basis, self.ridge_ = tune(
            source, target, rng, centres, self.gamma, self.ridge, held_out=_held_out
        )
        self.gamma_ = self._basis.gamma
        phi = self._basis(source)
        start = np.zeros(phi.shape[1])
        self._coefficients = _maximise(phi, self._basis.mean(target), self.ridge_, start)
        scores = phi @ self._coefficients
        self._log_normaliser = _log_mean_exp(scores)
        return _exp(scores - self._log_normaliser)

    def _ratio(self, x: np.ndarray) -> np.ndarray:
        return _exp(self._basis.combine(x, self._coefficients) - self._log_normaliser)


def _maximise(
    phi: np.ndarray, goal: np.ndarray, ridge: float, start: np.ndarray, tolerance: float = 1e-10
) -> np.ndarray:
    def objective(alpha: np.ndarray) -> tuple[float, Callable]:
        scores = phi @ alpha
        log_normaliser = _log_mean_exp(scores)

        def derivatives() -> tuple[np.ndarray, np.ndarray]:
            shares = _exp(scores - log_normaliser) / len(phi)
            mean = shares @ phi
            covariance = gram(phi, shares) - np.outer(mean, mean)
            return mean - goal + ridge * alpha, covariance + ridge * np.eye(len(alpha))

        return log_normaliser + alpha @ (ridge * alpha / 2 - goal), derivatives

    return minimise(objective, start, tolerance)


def _held_out(
    source: np.ndarray, target: np.ndarray, ridges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Cross-validated ratios for shuffled rows. Each ridge starts from the last one's solution."""
    folds = min(3, len(source), len(target))
    at_source, at_target = (np.empty((len(x), len(ridges))) for x in (source, target))
    for fold in range(folds):
        held = slice(fold, None, folds)
        phi, goal = np.delete(source, held, axis=0), np.delete(target, held, axis=0).mean(axis=0)
        alpha = np.zeros(len(goal))
        for column, ridge in enumerate(ridges * folds / (folds - 1)):
            alpha = _maximise(phi, goal, ridge, alpha, tolerance=1e-2)
            log_normaliser = _log_mean_exp(phi @ alpha)
            at_source[held, column] = _exp(source[held] @ alpha - log_normaliser)
            at_target[held, column] = _exp(target[held] @ alpha - log_normaliser)
    return at_source, at_target


def _log_mean_exp(scores: np.ndarray) -> float:
    return float(scores.max() + np.log(_exp(scores - scores.max()).mean()))


def _exp(scores: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(scores, -100, 50))
