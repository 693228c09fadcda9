"""Kernel mean matching's quadratic program, solved densely."""

import numpy as np
from scipy import linalg


def solve(quadratic: np.ndarray, linear: np.ndarray, bound: float, eps: float) -> np.ndarray:
    """Minimise ½ wᵀ · quadratic · w − linearᵀw over 0 ≤ w ≤ bound and |mean(w) − 1| ≤ eps.

    This is Mehrotra's interior-point method, which copes with a singular matrix. It starts from
    equal weights, and every iterate is feasible.
    """
    n = len(linear)
    bound, eps = min(bound, 2 * n * (1 + eps)), max(eps, 1e-9)

    def transposed(z: np.ndarray) -> np.ndarray:  # Gᵀ·z, where the limits are G·w ≤ h
        return z[n:-2] - z[:n] + (z[-1] - z[-2]) / n

    w = np.ones(n)
    slack = np.concatenate([w, bound - w, [eps, eps]])
    dual = 1 / slack
    for _ in range(100):
        gradient = quadratic @ w - linear
        gap = slack @ dual / len(slack)
        if gap < 1e-12 and np.abs(gradient + transposed(dual)).max() < 1e-8:
            break
        stiffness = dual / slack
        matrix = quadratic.copy()
        matrix.flat[:: n + 1] += stiffness[:n] + stiffness[n:-2] + 1e-14 * n
        factor = linalg.cho_factor(matrix.T, overwrite_a=True, check_finite=False)
        # The constraint on the mean adds a matrix of rank one, too stiff to factor with the rest.
        of_ones = linalg.cho_solve(factor, np.ones(n), check_finite=False)
        give = n**2 / stiffness[-2:].sum()

        aim = np.zeros_like(slack)  # for slack · dual
        for is_corrector in (False, True):
            step = linalg.cho_solve(factor, -gradient - transposed(aim / slack), check_finite=False)
            force = step.sum() / (give + of_ones.sum())
            step -= force * of_ones
            # Averaging `step` would give rounding noise where the mean is at its limit.
            slack_step = np.concatenate([step, -step, np.array([1, -1]) * force * give / n])
            dual_step = aim / slack - dual - stiffness * slack_step
            size = 0.99 / max(0.99, np.max(-slack_step / slack), np.max(-dual_step / dual))
            if not is_corrector:
                reached = (slack + size * slack_step) @ (dual + size * dual_step) / len(slack)
                aim = gap * (reached / gap) ** 3 - size * slack_step * dual_step
        w, slack, dual = w + size * step, slack + size * slack_step, dual + size * dual_step
    return np.clip(w, 0, bound)
