"""Kernel mean matching."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

from . import quadratic_program
from .base import KernelRatioEstimator
from .kernel import Basis, gram, kernel, landmarks
from .newton import minimise
from .parameters import require_number
from .tuning import tune

MAX_EXACT_ROWS = 5000


class KMM(KernelRatioEstimator):
    """Kernel mean matching: weights that make training rows resemble a target (Huang et al. 2006).

    Call `fit(x_source, x_target)`, and train with `weights_` as the sample weights.

    With φ the features of a Gaussian kernel, the weights minimise

        ‖mean(w · φ(source)) − mean(φ(target))‖² + ridge · mean((w − 1)²)

    over 0 ≤ w ≤ B. The default solver takes `rank` Nyström features for φ and holds the mean weight
    at 1. Its time and memory are linear in the rows.

    Args:
        solver: "low_rank", or "exact" for the paper's program: the full kernel, no ridge unless one
            is given, and a mean within `eps` of 1. It takes at most 5,000 source rows, and its
            weights are much noisier.
        gamma: γ in the kernel exp(−γ‖x − x'‖²), on standardised columns. "auto" cross-validates.
        ridge: The pull towards equal weights. "auto" cross-validates.
        rank: The number of Nyström features.
        B: The upper bound on a weight.
        eps: How far the exact solver's mean weight may be from 1. By default 1 − 1/√n.
        features: A function from rows to the features to match, such as a Keras model. By default
            the rows are flattened.
        standardize: Whether to scale each column to unit variance over both samples.
        clip: The largest weight allowed. The others are rescaled to keep the mean at 1.
        flatten: An exponent for the weights, from 0 (all equal) to 1 (unchanged).
        random_state: A seed or a NumPy generator. Global random state is never used.

    Attributes:
        weights_: One weight per source row. They average 1.
        effective_sample_size_: The number of equally weighted rows that they are worth.
        solution_: The minimiser itself, before flattening, clipping and rescaling.
        gamma_: The γ used.
        ridge_: The ridge used.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> source, target = rng.normal(size=(500, 2)), rng.normal(0.5, size=(500, 2))
        >>> weights = KMM().fit(source, target).weights_
        >>> bool(np.average(source[:, 0], weights=weights) > 0.3)
        True
    """

    def __init__(
        self,
        *,
        solver: str = "low_rank",
        gamma: float | str = "auto",
        ridge: float | str = "auto",
        rank: int = 256,
        B: float = 1000.0,
        eps: float | None = None,
        features: Callable[[Any], Any] | None = None,
        standardize: bool = True,
        clip: float | None = None,
        flatten: float = 1.0,
        random_state: Any = 0,
    ) -> None:
        super().__init__(
            gamma=gamma,
            ridge=ridge,
            rank=rank,
            features=features,
            standardize=standardize,
            clip=clip,
            flatten=flatten,
            random_state=random_state,
        )
        self.solver = solver
        self.B = B
        self.eps = eps

    def _fit(self, source: np.ndarray, target: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        centres = landmarks(source, target, self.rank, rng)
        if self.solver == "exact":
            self.gamma_ = tune(source, target, rng, centres, self.gamma)[0].gamma
            self.ridge_ = 0.0 if self.ridge == "auto" else float(self.ridge)
            self.solution_ = self._solve_exactly(source, target)
        else:
            self._basis, self.ridge_ = tune(source, target, rng, centres, self.gamma, self.ridge)
            self.gamma_ = self._basis.gamma
            self.solution_ = self._solve_low_rank(source, target)
        return self.solution_

    def _ratio(self, x: np.ndarray) -> np.ndarray:
        return np.clip(self._offset + self._basis.combine(x, self._coefficients), 0, self.B)

    def _solve_low_rank(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Solve the dual, which has one unknown per feature: w = clip(1 + b + φᵀα, 0, B)."""
        phi = self._basis(source)
        centre = phi.mean(axis=0)
        phi -= centre
        gap = self._basis.mean(target) - centre
        n, rank = phi.shape
        all_rows = phi.T @ phi

        def dual(point: np.ndarray) -> tuple[float, Callable]:
            alpha, offset = point[:-1], point[-1]
            raw = offset + phi @ alpha
            w = np.clip(raw, 0, self.B)
            value = w @ (raw - w / 2) / n - offset + alpha @ (self.ridge_ * alpha / 2 - gap)

            def derivatives() -> tuple[np.ndarray, np.ndarray]:
                free = w == raw
                gradient = np.append(w @ phi / n - gap + self.ridge_ * alpha, w.mean() - 1)
                outer = all_rows - gram(phi, ~free) if free.mean() > 0.5 else gram(phi, free)
                cross = (free @ phi)[:, None]
                hessian = np.block([[outer, cross], [cross.T, free.sum() + 1e-6]]) / n
                hessian[np.diag_indices(rank)] += self.ridge_
                return gradient, hessian

            return value, derivatives

        point = minimise(dual, np.append(np.zeros(rank), 1.0))
        self._coefficients = point[:-1]
        self._offset = point[-1] - centre @ self._coefficients
        return np.clip(point[-1] + phi @ self._coefficients, 0, self.B)

    def _solve_exactly(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        n = len(source)
        if n > MAX_EXACT_ROWS:
            raise ValueError(
                f"solver='exact' takes at most {MAX_EXACT_ROWS} source rows, because its time is "
                f"cubic in them. Received: {n}. Use solver='low_rank'."
            )
        self._basis = Basis.gaussians(source, self.gamma_)
        similarity = kernel(source, source, self.gamma_)
        ridge = n * self.ridge_
        weights = quadratic_program.solve(
            similarity + ridge * self._basis.projection,
            n * self._basis.mean(target) + ridge,
            self.B,
            1 - n**-0.5 if self.eps is None else self.eps,
        )
        # The program has no answer for other rows, so `predict` smooths this one by kernel ridge.
        self._offset = weights.mean()
        self._coefficients = linalg.solve(
            similarity + self._basis.projection, weights - self._offset, assume_a="pos"
        )
        return weights

    def _check_parameters(self) -> None:
        if self.solver not in ("low_rank", "exact"):
            raise ValueError(f"`solver` must be 'low_rank' or 'exact'. Received: {self.solver!r}.")
        super()._check_parameters()
        require_number("B", self.B, "above 1", lambda v: v > 1)
        if self.eps is not None:
            require_number("eps", self.eps, "from 0 to 1, or None", lambda v: 0 <= v <= 1)

    def _check_ridge(self) -> None:
        if not (self.solver == "exact" and self.ridge == 0):
            super()._check_ridge()
