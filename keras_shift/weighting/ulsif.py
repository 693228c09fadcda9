"""Unconstrained least-squares importance fitting."""

import numpy as np

from .base import KernelRatioEstimator
from .kernel import Basis, subsample
from .tuning import tune


class ULSIF(KernelRatioEstimator):
    """Weights for training rows, fitted to p_target(x) / p_source(x) in closed form.

    ULSIF is unconstrained least-squares importance fitting (Kanamori et al. 2009). Call
    `fit(x_source, x_target)`, and train with `weights_` as the sample weights.

    The ratio r is 1 plus Gaussian bumps on target rows, each centred on its mean over the source.
    Their coefficients α minimise

        ½ mean(r(source)²) − mean(r(target)) + ½ ridge · ‖α‖²

    which is half the squared error of r, up to a constant. Negative ratios become 0.

    Args:
        gamma: γ in the kernel exp(−γ‖x − x'‖²), on standardised columns. "auto" cross-validates.
        ridge: The pull towards equal weights. "auto" cross-validates.
        rank: The number of bumps.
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
        >>> ulsif = ULSIF().fit(rng.normal(size=(500, 1)), rng.normal(0.5, size=(500, 1)))
        >>> low, high = ulsif.predict([[-1.0], [1.0]])
        >>> bool(low < 1 < high)
        True
    """

    def _fit(self, source: np.ndarray, target: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        centres = subsample(target, self.rank, rng)
        self._basis, self.ridge_ = tune(
            source, target, rng, centres, self.gamma, self.ridge, make_basis=Basis.gaussians
        )
        self.gamma_ = self._basis.gamma
        phi = self._basis(source)
        centre = phi.mean(axis=0)
        phi -= centre
        self._coefficients = np.linalg.solve(
            phi.T @ phi / len(phi) + self.ridge_ * np.eye(len(centre)),
            self._basis.mean(target) - centre,
        )
        self._offset = 1 - centre @ self._coefficients
        return 1 + phi @ self._coefficients

    def _ratio(self, x: np.ndarray) -> np.ndarray:
        return self._offset + self._basis.combine(x, self._coefficients)
