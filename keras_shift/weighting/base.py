"""What all estimators share: reading the samples, and finishing and checking the weights."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.utils.validation import check_is_fitted

from ..arguments import check_count
from .columns import Columns, location_and_scale
from .kernel import subsample
from .parameters import generator, require_number
from .weights import CollapsedWeightsWarning, clipped_scale, effective_sample_size

# An effective sample size below this share of the rows counts as collapsed.
COLLAPSED_SHARE = 0.1
# Ratios are kept above zero so that any `clip` can be met with a mean of 1.
_SMALLEST_RATIO = 1e-100


class RatioEstimator(BaseEstimator):
    """A subclass implements `_fit` and `_ratio`, on standardised float matrices."""

    features: Callable[[Any], Any] | None
    standardize: bool
    clip: float | None
    flatten: float
    random_state: Any
    weights_: np.ndarray

    def _fit(self, source: np.ndarray, target: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Learn the ratio, up to a factor, and return it for the source rows."""
        raise NotImplementedError

    def _ratio(self, x: np.ndarray) -> np.ndarray:
        """The learnt ratio at new rows, on the scale of `_fit`'s result."""
        raise NotImplementedError

    def fit(self, x_source: Any, x_target: Any) -> Self:
        """Estimate a weight for each source row, so that the source resembles the target.

        Args:
            x_source: The training inputs: an array of any rank, or a DataFrame.
            x_target: Inputs from the distribution that the model will meet. They need no labels.

        Returns:
            This estimator, with `weights_` and `effective_sample_size_` set.
        """
        self._check_parameters()
        with contextlib.suppress(AttributeError):
            del self.weights_  # a failed fit must not leave the last one's half behind
        samples = {"x_source": self._extracted(x_source), "x_target": self._extracted(x_target)}
        self._columns = Columns(samples)
        source, target = (self._columns.matrix(x, name) for name, x in samples.items())
        self._mean, scale = location_and_scale([source, target])
        self._scale = scale if self.standardize else np.ones_like(scale)
        source, target = self._scaled(source), self._scaled(target)

        rng = generator(self.random_state)
        ratio = self._fit(source, target, rng)
        flat = self._flattened(ratio)
        self._factor = 1 / flat.mean() if self.clip is None else clipped_scale(flat, self.clip)
        self.weights_ = self._finished(ratio)
        self.effective_sample_size_ = effective_sample_size(self.weights_)
        self.n_features_in_ = len(self._columns.labels)
        self._warn_if_collapsed(_share_outside(source, target, rng))
        return self

    def predict(self, x: Any) -> np.ndarray:
        """Return weights for unseen rows, on the scale of `weights_`.

        Args:
            x: Rows with the columns of `x_source`.
        """
        check_is_fitted(self, "weights_")
        matrix = self._columns.matrix(self._extracted(x), "x")
        return self._finished(self._ratio(self._scaled(matrix)))

    def _check_parameters(self) -> None:
        require_number("flatten", self.flatten, "between 0 and 1", lambda v: 0 <= v <= 1)
        if self.clip is not None:
            require_number("clip", self.clip, "at least 1, or None", lambda v: 1 <= v < np.inf)
        if self.features is not None and not callable(self.features):
            raise ValueError(
                "`features` must be a function from rows to features, such as a Keras model or a "
                f"fitted transformer's `transform`. Received: {self.features!r}."
            )

    def _extracted(self, x: Any) -> Any:
        if self.features is None:
            return x
        if hasattr(self.features, "predict_on_batch"):  # a Keras model: bound its memory
            return self.features.predict(x, batch_size=256, verbose=0)  # type: ignore[attr-defined]
        return self.features(x)

    def _scaled(self, x: np.ndarray) -> np.ndarray:
        scaled = x - self._mean
        scaled /= self._scale
        return scaled

    def _flattened(self, ratio: np.ndarray) -> np.ndarray:
        return np.maximum(ratio, _SMALLEST_RATIO) ** self.flatten

    def _finished(self, ratio: np.ndarray) -> np.ndarray:
        weights = np.minimum(self._factor * self._flattened(ratio), self.clip or np.inf)
        return np.where(weights < 1e-30, 0.0, weights)

    def _warn_if_collapsed(self, outside: float) -> None:
        size, rows = self.effective_sample_size_, len(self.weights_)
        if outside > 0.5:
            message = (
                f"The samples hardly overlap: {outside:.0%} of the target rows lie far from all "
                "source rows. No weights can correct that, so count the effective sample size "
                f"({size:.1f} of {rows} rows) as collapsed. Collect source rows nearer the target, "
                "or match on fewer `features`."
            )
        elif size < COLLAPSED_SHARE * rows:
            message = (
                f"The effective sample size has collapsed to {size:.1f} of {rows} rows, so a model "
                "trained with these weights will be noisy. Set `clip` or `flatten`, or match on "
                "fewer `features`."
            )
        else:
            return
        warnings.warn(message, CollapsedWeightsWarning, stacklevel=3)


def _share_outside(source: np.ndarray, target: np.ndarray, rng: np.random.Generator) -> float:
    """The share of target rows further from the source than 99% of its own rows are."""
    source, target = subsample(source, 500, rng), subsample(target, 200, rng)
    if len(source) < 10:
        return 0.0
    within = euclidean_distances(source)
    np.fill_diagonal(within, np.inf)
    usual = np.quantile(within.min(axis=1), 0.99, method="higher")
    return float(np.mean(euclidean_distances(target, source).min(axis=1) > usual + 1e-5))


class KernelRatioEstimator(RatioEstimator):
    """An estimator with a Gaussian kernel's `gamma`, a `ridge`, and `rank` basis functions."""

    def __init__(
        self,
        *,
        gamma: float | str = "auto",
        ridge: float | str = "auto",
        rank: int = 256,
        features: Callable[[Any], Any] | None = None,
        standardize: bool = True,
        clip: float | None = None,
        flatten: float = 1.0,
        random_state: Any = 0,
    ) -> None:
        self.gamma = gamma
        self.ridge = ridge
        self.rank = rank
        self.features = features
        self.standardize = standardize
        self.clip = clip
        self.flatten = flatten
        self.random_state = random_state

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.gamma != "auto":
            require_number("gamma", self.gamma, "positive, or 'auto'", lambda v: 0 < v < np.inf)
        self._check_ridge()
        check_count("rank", self.rank)

    def _check_ridge(self) -> None:
        if self.ridge != "auto":
            require_number("ridge", self.ridge, "positive, or 'auto'", lambda v: 0 < v < np.inf)
