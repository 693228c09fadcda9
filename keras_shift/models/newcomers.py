"""Giving a small new class its due, after training that was too short or too timid for it.

Its output starts below all others, its rows are a sliver of the loss, and the penalty's damping
holds it where it began. Given the other weights, its own are a small convex problem.
"""

from collections.abc import Sequence
from dataclasses import replace

import keras
import numpy as np
import scipy.optimize
import scipy.special

from ..compat import internals
from ..compat.loss_terms import loss_terms
from ..compat.specs import as_tensors
from ..compat.strategies import scope_of
from ..compat.workers import from_chief
from ..fisher.weights import Weights
from ..rehearsal import Moments
from ..rehearsal.sample import Form
from ..rehearsal.targets import as_losses_read, targets
from .hidden_features import head_layers, hidden_features

_SMALL = 0.5  # of the mean class's rows
_LEAST_GAIN = 0.2  # of the loss
_DRAWS, _BATCH_SIZE = 2048, 256
_RIDGE = 1.0  # beside the sum of the rows' losses, for features of deviation 1


def fit_newcomers(model: keras.Model, parts: Sequence[Moments], classes: set[int]) -> None:
    """Fit the outputs for the small ones of `classes` to draws from `parts`, where that helps."""
    both = [c for part in parts for c in part.components]
    count, total = len({c.label for c in both}), sum(c.weight for c in both)
    weights = {k: sum(c.weight for c in both if c.label == k) for k in sorted(classes - {-1})}
    units = [k for k, weight in weights.items() if 0 < weight < _SMALL * total / count]
    form, network = parts[0].form, model.network
    if not units or (head := _last_layer(network, form)) is None:
        return
    with scope_of(model):
        internals.build_for(model, form.symbolic())
    # However rare they are, these classes get half of the draws.
    halves = [
        replace(parts[0], components=tuple(c for c in both if (c.label in units) == is_new))
        for is_new in (False, True)
    ]
    rng = np.random.default_rng(model.seed or 0)
    draws = [half.draw(_DRAWS, rng) for half in halves]
    inputs = [np.concatenate(leaves) for leaves in zip(*(d.inputs for d in draws), strict=True)]
    is_of = np.concatenate([each.classes for each in draws])[:, None] == units
    rows = np.repeat([half.weight / _DRAWS for half in halves], _DRAWS)

    features, odds = _features_and_odds(model, form, inputs, units)
    if features.shape[1] != head.kernel.shape[0]:  # another layer was called after it
        return
    move = _move(features, odds, is_of, rows)
    if head.units == 1:  # a sigmoid, which gives the odds of class 1
        move, columns = move if units == [1] else -move, [0]
    else:
        columns = units
    variables = Weights(network)
    kernel = next((each.base for each in internals.adapters(head)), head.kernel)
    before = variables.read(variables.keys([kernel, head.bias]))
    after = {key: array.copy() for key, array in before.items()}
    for array, part in zip(after.values(), (move[:-1], move[-1]), strict=True):
        array[..., columns] += part
    variables.write(after)
    # The layer may not be the last word on the scores, and a slight gain on draws may be none.
    new_odds = _features_and_odds(model, form, inputs, units)[1]
    gain = 1 - _loss(new_odds, is_of, rows)[0] / _loss(odds, is_of, rows)[0]
    best = after if gain > _LEAST_GAIN else before
    # Each worker solves on its own, and machines need not round alike.
    agreed = from_chief(model.distribute_strategy, list(best.values()))
    variables.write(dict(zip(best, agreed, strict=True)))


def _last_layer(network: keras.Layer, form: Form) -> keras.Layer | None:
    """The Dense layer that trains a unit for each class, if the network ends in one."""
    layers = [layer for layer in head_layers(network) if layer.built]
    if not (form.has_one_label and len(form.labels) == 1 and layers):
        return None
    if not (isinstance(head := layers[-1], keras.layers.Dense) and head.use_bias):
        return None
    return head if max(head.units, 2) == form.classes and head.trainable else None


def _features_and_odds(
    model: keras.Model, form: Form, inputs: list[np.ndarray], units: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """What the last layer takes, and the log odds of `units` against all other classes."""
    features, shares = [], []
    for start in range(0, len(inputs[0]), _BATCH_SIZE):
        x = as_tensors(form.packed([leaf[start : start + _BATCH_SIZE] for leaf in inputs]))
        with hidden_features(model.network) as latest:
            outputs = as_losses_read(model, model(x, training=False))
        features.append(latest().numpy())
        shares.append(targets(loss_terms(model, None, outputs, None), None, 0)[0])
    found = np.concatenate(shares, dtype=float).reshape(len(inputs[0]), -1)
    found = np.maximum(np.c_[1 - found, found] if found.shape[1] == 1 else found, 1e-37)
    others = np.delete(found, units, axis=1).sum(1, keepdims=True)
    return np.concatenate(features, dtype=float), np.log(found[:, units] / others)


def _loss(odds: np.ndarray, is_of: np.ndarray, rows: np.ndarray) -> tuple[float, np.ndarray]:
    """The summed cross-entropy, and its gradient for `odds`."""
    total = np.logaddexp(0, scipy.special.logsumexp(odds, axis=1))
    gradient = (np.exp(odds - total[:, None]) - is_of) * rows[:, None]
    return float(rows @ (total - (odds * is_of).sum(1))), gradient


def _move(
    features: np.ndarray, odds: np.ndarray, is_of: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """What to add to the units' kernel and, in the last row, to their biases."""
    centre, unit = features.mean(0), np.sqrt(features.var(0).mean()) or 1
    z = np.c_[(features - centre) / unit, np.ones(len(features))]
    ridge = np.append(np.full(features.shape[1], _RIDGE), 0)[:, None]

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        move = flat.reshape(-1, odds.shape[1])
        loss, gradient = _loss(odds + z @ move, is_of, rows)
        return loss + (ridge * move**2).sum() / 2, (z.T @ gradient + ridge * move).ravel()

    start = np.zeros(z.shape[1] * odds.shape[1])
    found = scipy.optimize.minimize(
        objective, start, jac=True, method="L-BFGS-B", options={"maxiter": 200}
    )
    move = found.x.reshape(-1, odds.shape[1])
    return np.vstack([move[:-1] / unit, move[-1] - centre @ move[:-1] / unit])
