"""The density ratio as the odds of a classifier."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from ..arguments import check_count
from .base import RatioEstimator
from .kernel import Basis, landmarks
from .tuning import NO_SHIFT, noise, tune


class ClassifierRatio(RatioEstimator):
    """Weights from a classifier that tells target rows from source (training) rows.

    Call `fit(x_source, x_target)`, and train with `weights_` as the sample weights. They estimate
    the ratio p_target(x) / p_source(x).

    The ratio is proportional to the odds that a row is a target row. Each row is scored by a
    classifier that never saw it (cross-fitting), and a logistic fit to those scores calibrates
    them. So a classifier that overfits gives weights near 1, not noise. `predict` averages the
    folds' classifiers.

    Args:
        classifier: A scikit-learn classifier with `decision_function` or `predict_proba`. It is
            cloned. The default is kernel logistic regression with a cross-validated bandwidth.
        folds: The number of folds. Fewer are used when a sample has fewer rows.
        features: A function from rows to the features to match, such as a Keras model. By default
            the rows are flattened.
        standardize: Whether to scale each column to unit variance over both samples.
        clip: The largest weight allowed. The others are rescaled to keep the mean at 1.
        flatten: An exponent for the weights, from 0 (all equal) to 1 (unchanged).
        random_state: A seed or a NumPy generator. Global random state is never used.

    Attributes:
        weights_: One weight per source row. They average 1.
        effective_sample_size_: The number of equally weighted rows that they are worth.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> source, target = rng.normal(size=(500, 2)), rng.normal(0.5, size=(500, 2))
        >>> weights = ClassifierRatio(clip=5).fit(source, target).weights_
        >>> bool(np.average(source[:, 0], weights=weights) > 0.3)
        True
    """

    def __init__(
        self,
        classifier: Any = None,
        *,
        folds: int = 5,
        features: Callable[[Any], Any] | None = None,
        standardize: bool = True,
        clip: float | None = None,
        flatten: float = 1.0,
        random_state: Any = 0,
    ) -> None:
        self.classifier = classifier
        self.folds = folds
        self.features = features
        self.standardize = standardize
        self.clip = clip
        self.flatten = flatten
        self.random_state = random_state

    def _fit(self, source: np.ndarray, target: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        n, m = len(source), len(target)
        folds = min(self.folds, n, m)
        self._basis: Basis | None = None
        self._classifiers: list[tuple[Any, float]] = []  # each with the log odds of its own rows
        classifier = self._unfitted(source, target, rng)
        if classifier is None or folds < 2:
            return np.ones(n)

        x = self._expanded(np.vstack([source, target]))
        is_target = np.arange(n + m) >= n
        fold_of = np.concatenate([rng.permutation(n), rng.permutation(m)]) % folds
        scores = np.empty(n + m)
        for fold in range(folds):
            held = fold_of == fold
            fitted = clone(classifier).fit(x[~held], is_target[~held].astype(int))
            prior = special.logit(is_target[~held].mean())
            scores[held] = _log_odds(fitted, x[held]) - prior
            self._classifiers.append((fitted, prior))

        spread = scores.std() + 1e-6
        calibration = LogisticRegression().fit(scores[:, None] / spread, is_target)
        # Scores that are worse than chance on held-out rows carry no information.
        self._slope = max(calibration.coef_.item(), 0) / spread
        self._top = scores[:n].max()
        return self._odds(scores[:n])

    def _ratio(self, x: np.ndarray) -> np.ndarray:
        if not self._classifiers:
            return np.ones(len(x))
        x = self._expanded(x)
        scores = [_log_odds(fitted, x) - prior for fitted, prior in self._classifiers]
        return self._odds(np.mean(scores, axis=0))

    def _unfitted(self, source: np.ndarray, target: np.ndarray, rng: np.random.Generator) -> Any:
        """The classifier to fit, seeded; or None where the default one finds no shift."""
        if self.classifier is not None:
            classifier = clone(self.classifier)
            seeds = {
                name: int(rng.integers(2**31))
                for name, value in classifier.get_params().items()
                if name.endswith("random_state") and value is None
            }
            return classifier.set_params(**seeds)
        self._basis, ridge = tune(source, target, rng, landmarks(source, target, 256, rng))
        if ridge == NO_SHIFT:
            return None
        # C is the prior variance of the coefficients, which the ridge stands for too.
        return LogisticRegression(C=noise(source, target) / ridge, solver="newton-cholesky")

    def _expanded(self, x: np.ndarray) -> np.ndarray:
        return x if self._basis is None else self._basis(x)

    def _odds(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(np.clip(self._slope * (scores - self._top), -100, 50))

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_count("folds", self.folds, least=2)
        if self.classifier is not None and not any(
            hasattr(self.classifier, name) for name in ("decision_function", "predict_proba")
        ):
            raise ValueError(
                "`classifier` must have `decision_function` or `predict_proba`. "
                f"Received: {self.classifier!r}."
            )


def _log_odds(classifier: Any, x: np.ndarray) -> np.ndarray:
    if hasattr(classifier, "decision_function"):
        return classifier.decision_function(x)
    return special.logit(np.clip(classifier.predict_proba(x)[:, 1], 1e-3, 1 - 1e-3))
