"""Newton's method for the small, strongly convex problems that the estimators reduce to."""

import warnings
from collections.abc import Callable

import numpy as np
from sklearn.exceptions import ConvergenceWarning

# point -> the value there, and a function that gives the gradient and the Hessian there
Objective = Callable[[np.ndarray], tuple[float, Callable[[], tuple[np.ndarray, np.ndarray]]]]


def minimise(objective: Objective, start: np.ndarray, tolerance: float = 1e-10) -> np.ndarray:
    """Descend from `start` until a step promises less than `tolerance`, relative to the value."""
    point = start
    value, derivatives = objective(point)
    for _ in range(500):
        gradient, hessian = derivatives()
        step = -np.linalg.solve(hessian, gradient)
        promised = -gradient @ step
        if promised < tolerance * max(1, abs(value)):
            return point + step
        for size in 0.5 ** np.arange(50):
            new_value, derivatives = objective(point + size * step)
            if new_value <= value - 1e-4 * size * promised:
                break
        else:  # rounding hides any further gain
            return point
        point, value = point + size * step, new_value
    warnings.warn("The weights did not converge. Raise `ridge`.", ConvergenceWarning, stacklevel=2)
    return point
