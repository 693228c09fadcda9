"""Checks that stop bad data before it reaches the weights, and bad weights before they are kept."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..aliases import Batch, Logs, Tree
from ..compat import internals
from ..compat.loss_terms import LossTerm, loss_terms
from ..compat.variables import are_finite
from .fit_data import EMPTY


class BadDataError(ValueError):
    """A fragment has no rows, or a row that cannot be learned from."""


class DivergenceError(ValueError):
    """Training or consolidation produced NaN, infinity or finite nonsense."""


_STEP_METHODS = ("train_step", "test_step", "compute_loss", "compute_metrics")


def check_steps(model: keras.Model, network: keras.Layer) -> None:
    """Refuse a network with training code of its own, which the model around it would not run."""
    for name in _STEP_METHODS if isinstance(network, keras.Model) else ():
        if is_ours(getattr(model, name)) and not is_stock(getattr(network, name)):
            raise ValueError(
                f"The network '{network.name}' has a `{name}` of its own, which "
                f"{type(model).__name__} would not run. Pass its loss and metrics to `compile()`, "
                f"add other terms with `self.add_loss` in `call`, and remove `{name}`."
            )


def check_words(network: keras.Layer, batch: Batch, loss: Any) -> None:
    """Refuse text where numbers are needed. Keras would fail deep inside a step."""
    x, y, _ = batch
    inputs = keras.tree.flatten(getattr(network, "inputs", None) or [])
    if (word := _first_word(x)) and inputs and all(each.dtype != "string" for each in inputs):
        raise BadDataError(
            f"The inputs hold the text {word}, but the network takes numbers. Code such columns "
            "first; `keras_shift.data.load` does that for a table."
        )
    losses = keras.tree.flatten(loss)
    if (word := _first_word(y)) and all(isinstance(f, str) or is_stock(f) for f in losses):
        raise BadDataError(
            f"The labels are text, such as {word}. Code them as whole numbers from 0, alike in "
            "every fragment: for example with `classes.index(label)`."
        )


def _first_word(structure: Tree) -> str | None:
    arrays = [
        a for a in keras.tree.flatten(structure) if getattr(a, "dtype", None) is np.dtype("O")
    ]
    words = (cell for array in arrays for cell in array.flat if isinstance(cell, str | bytes))
    return next((repr(word[:40]) for word in words), None)


def check_network(network: keras.Layer, strategy: tf.distribute.Strategy) -> None:
    """Refuse weights that training under `strategy` could not update."""
    for weight in network.trainable_weights:
        if weight.dtype in ("float16", "bfloat16"):
            raise ValueError(
                f"The weight {weight.path} is stored as {weight.dtype}, in which small steps are "
                f'rounded away. Build the network with the policy "mixed_{weight.dtype}".'
            )
        home = getattr(weight.value, "distribute_strategy", None)
        if (home.num_replicas_in_sync if home else 1) != strategy.num_replicas_in_sync:
            raise ValueError(
                "The network and the model around it were made under different strategies. Create "
                "or load both, and call `compile()`, inside one `with strategy.scope():`."
            )


def check_optimizer(model: keras.Model) -> None:
    """Refuse an optimizer that cannot take this model's steps."""
    accumulates = internals.inner_optimizer(model.optimizer).gradient_accumulation_steps
    if accumulates and model.distribute_strategy.num_replicas_in_sync > 1:
        raise ValueError(
            "Keras cannot accumulate gradients on several replicas. Leave out "
            "`gradient_accumulation_steps`, and raise `batch_size` instead."
        )
    known = set(map(id, internals.updated_by(model.optimizer)))
    for weight in model.trainable_weights:
        if id(weight) not in known:
            raise ValueError(
                f"The weight {weight.path} has become trainable since the optimizer was built. "
                "Call `compile()` again, with a new optimizer. The model keeps what it has learned."
            )


def check_batch(model: keras.Model, batch: Batch, outputs: Tree, first_row: int = 0) -> None:
    """Refuse NaN, infinity, negative weights and labels that the model's losses cannot take.

    Args:
        model: A compiled model whose loss is built.
        batch: Rows of a fragment, as arrays.
        outputs: The model's symbolic outputs, which give the numbers of classes.
        first_row: The position of the batch in its fragment, for the message.
    """
    x, y, sample_weight = batch
    for inputs in _numeric(x):
        _check_finite(inputs, "input", "Fill in or drop the missing values.", first_row)
    for weights in _numeric(sample_weight):
        remedy = "Sample weights must be finite and not negative."
        _refuse(~(np.isfinite(weights) & (weights >= 0)), weights, "weight", remedy, first_row)
    for term in loss_terms(model, y, outputs, None):
        for labels in _numeric(term.y_true):
            _check_labels(labels, term, first_row)


def check_weights(model: keras.Model, logs: Logs) -> None:
    """Refuse the result of an epoch that left NaN or infinity in the loss or the weights."""
    if not (np.isfinite(logs.get("loss", 0.0)).all() and are_finite(model.network.weights)):
        raise DivergenceError(
            "Training gave NaN or infinite values, so the model was put back as it was. Look for "
            "NaN in the inputs and for labels out of range; if there are none, lower the learning "
            "rate."
        )


class EpochGuard(keras.callbacks.Callback):
    """Checks each epoch's result, before other callbacks can save the weights."""

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._is_first = True

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if self._is_first and "loss" not in (logs or {}):  # no step was taken
            raise BadDataError(EMPTY)
        self._is_first = False
        check_weights(self.model, logs or {})


def _check_labels(labels: np.ndarray, term: LossTerm, first_row: int) -> None:
    if is_stock(getattr(term.loss, "fn", None)):  # another loss may read NaN as "no label"
        _check_finite(labels, "label", "Drop the rows that have no label.", first_row)
    if term.kind == "sparse":
        classes = term.y_pred.shape[term.option("axis", -1)]
        bad = (labels < 0) | (labels >= (classes or np.inf)) | (labels != np.floor(labels))
        remedy = (
            f"That is out of range: the network has {classes} outputs, so labels must be whole "
            "numbers from 0 to one less. Renumber the labels or widen the last layer."
        )
        _refuse(bad & (labels != term.option("ignore_class")), labels, "label", remedy, first_row)
    elif term.kind in ("one_hot", "binary"):
        remedy = (
            f"That is out of range: {term.loss.name} needs labels from 0 to 1. For class numbers, "
            "use sparse_categorical_crossentropy."
        )
        _refuse((labels < 0) | (labels > 1), labels, "label", remedy, first_row)


def is_ours(method: Any) -> bool:
    """Whether a model's method is this package's, and not a subclass's."""
    return (getattr(method, "__module__", None) or "").startswith("keras_shift.")


def is_stock(function: Any) -> bool:
    """Whether a function or class is Keras's own."""
    return (getattr(function, "__module__", None) or "").startswith("keras.")


def _numeric(structure: Any) -> list[np.ndarray]:
    leaves = keras.tree.flatten(structure)
    return [leaf for leaf in leaves if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "fiu"]


def _check_finite(values: np.ndarray, what: str, remedy: str, first_row: int) -> None:
    if values.dtype.kind == "f" and values.size and not np.isfinite(values.min() + values.max()):
        _refuse(~np.isfinite(values), values, what, remedy, first_row)


def _refuse(bad: np.ndarray, values: np.ndarray, what: str, remedy: str, first_row: int) -> None:
    if bad.any():
        where = np.unravel_index(bad.argmax(), bad.shape)
        value = "NaN" if np.isnan(values[where]) else f"{values[where]:g}"
        raise BadDataError(f"Row {first_row + where[0]} has the {what} {value}. {remedy}")
