"""A linear correction to a network's outputs, with as much ridge as held-out rows ask for."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

_RIDGES = 10.0 ** np.arange(4, -3.1, -0.5)  # beside the sum of the rows' losses
_USUAL_RIDGE, _DOUBT = 3.0, 3.0  # a guess, and its deviation in natural logarithms
_BIAS_RIDGE = 1e-3  # keeps the score of a class with no rows finite
_HOPELESS = 5.0  # nats behind the best
_SECRET_SHARE = 0.15


class Examples(NamedTuple):
    """Rows to fit.

    Attributes:
        x: The inputs, and last a column of ones.
        outputs: What the network gives for them now.
        targets: The probability of each class, or one column of values.
        weights: How many rows each stands for.
    """

    x: np.ndarray
    outputs: np.ndarray
    targets: np.ndarray
    weights: np.ndarray

    def take(self, rows: np.ndarray) -> "Examples":
        return Examples(*(each[rows] for each in self))

    def joined(self, other: "Examples | None") -> "Examples":
        if other is None:
            return self
        return Examples(*map(np.concatenate, zip(self, other, strict=True)))

    def loss(self, move: np.ndarray) -> tuple[float, np.ndarray]:
        """The summed loss with `move` added to the linear weights, and its gradient by outputs."""
        outputs = self.outputs + self.x @ move
        outputs, targets = np.ascontiguousarray(outputs.T), self.targets.T  # sums run along rows
        if len(outputs) == 1:
            errors = outputs - targets
            return float(np.square(errors[0]) @ self.weights / 2), (errors * self.weights).T
        outputs -= outputs.max(0)
        odds = np.exp(outputs)
        totals = odds.sum(0)
        losses = np.log(totals) - (outputs * targets).sum(0)
        return float(losses @ self.weights), ((odds / totals - targets) * self.weights).T


def moves(
    own: Examples,
    earlier: Examples | None,
    folds: Sequence[np.ndarray],
    secret: np.random.Generator,
) -> tuple[np.ndarray, list[np.ndarray]]:
    """What to add to the linear weights for all of `own`, and for its rows outside each fold.

    Args:
        own: The site's rows, on which the ridge is chosen.
        earlier: Draws that stand for the earlier sites.
        folds: Masks of the rows to hold out in turn.
        secret: Blurs the answer for all rows, since an exact one could be solved for them.
    """
    parts = [(own.take(~fold).joined(earlier), own.take(fold)) for fold in folds]
    zero = np.zeros((own.x.shape[1], own.outputs.shape[1]))
    path, costs = [[zero] * len(folds)], []
    held_out = sum(fold.sum() for fold in folds)
    for ridge in _RIDGES:
        starts = zip(parts, path[-1], strict=True)
        path.append([solved(rows, ridge, zero, start) for (rows, _), start in starts])
        loss = sum(held.loss(move)[0] for (_, held), move in zip(parts, path[-1], strict=True))
        if zero.shape[1] == 1:
            loss = surprise(loss, held_out)
        costs.append(loss + np.square(np.log(ridge / _USUAL_RIDGE) / _DOUBT) / 2)
        if ridge < _USUAL_RIDGE and costs[-1] > min(costs) + _HOPELESS:
            break
    # The mean of the likely ridges is steadier than the best one, where rows are few.
    best = round(softmax(-np.array(costs)) @ np.arange(len(costs)))
    trials, mean = path[best + 1], np.mean(path[best + 1], axis=0)
    blur = secret.gamma(_SECRET_SHARE**-2, _SECRET_SHARE**2, len(own.x))
    centre = secret.normal(0, _SECRET_SHARE * np.sqrt(np.square(mean[:-1]).mean()), zero.shape)
    rows = own._replace(weights=own.weights * blur).joined(earlier)
    return solved(rows, _RIDGES[best], centre, mean), trials


def surprise(squares: Any, rows: float) -> Any:
    """A sum of squared errors in nats, but for a constant, as a loss for classes is."""
    return rows / 2 * np.log(squares + 1e-6 * rows)


def solved(rows: Examples, ridge: float, centre: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The move with the least loss plus `ridge / 2` times its squared distance from `centre`."""
    ridges = np.append(np.full(len(start) - 1, ridge), _BIAS_RIDGE)[:, None]
    # In these units every weight has about the same curvature, which saves most of the steps.
    units = (ridges + (rows.weights @ np.square(rows.x))[:, None] / 4) ** -0.5

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        move = flat.reshape(start.shape) * units
        (loss, errors), pull = rows.loss(move), ridges * (move - centre)
        return loss + (pull * (move - centre)).sum() / 2, (
            (rows.x.T @ errors + pull) * units
        ).ravel()

    options = {"maxiter": 100, "gtol": 1e-3, "ftol": 1e-7}
    found = minimize(
        objective, (start / units).ravel(), jac=True, method="L-BFGS-B", options=options
    )
    return found.x.reshape(start.shape) * units
