"""What a network should predict for drawn inputs, which have no labels of their own.

It is an even mix of the class that a row was drawn from and the prediction of a network that had
just seen the real rows. The class alone would teach the Gaussians' boundary, which is cruder than
the network's. The prediction alone would hand that network's mistakes on for ever.
The class counts for less where the Gaussians are not to be trusted; see `trust`.
"""

from collections.abc import Sequence
from dataclasses import replace

import keras
import numpy as np
import scipy.special
import tensorflow as tf

from ..aliases import Tree
from ..compat import internals
from ..compat.loss_terms import LossTerm, label_kind, loss_terms
from .sample import class_term

CLASS_SHARE = 0.5

# Losses that are least where the prediction equals the label.
_DISTANCES = (
    keras.losses.huber,
    keras.losses.log_cosh,
    keras.losses.mean_absolute_error,
    keras.losses.mean_absolute_percentage_error,
    keras.losses.mean_squared_logarithmic_error,
    keras.losses.poisson,
)


def targets(
    terms: Sequence[LossTerm], classes: np.ndarray | None, class_share: float | np.ndarray
) -> list[np.ndarray]:
    """One array for each loss, shaped like its output.

    Args:
        terms: The losses, with the teaching network's predictions as arrays.
        classes: The class that each row was drawn from or −1, if a class is a row's label.
        class_share: How much of a target is that class, for all rows or for each.
    """
    found = [_as_labels(term) for term in terms]
    if classes is not None and (position := class_term(terms)) is not None:
        predicted, known = found[position], classes >= 0
        if label_kind(terms[position].loss) == "binary":
            drawn = classes.reshape(predicted.shape)
        else:
            drawn = classes[:, None] == np.arange(predicted.shape[1])
        predicted[known] += (class_share * (drawn - predicted).T).T[known]
    return found


def _as_labels(term: LossTerm) -> np.ndarray:
    output = np.array(term.y_pred, np.float32)
    if label_kind(term.loss) in (None, "squared") or not term.option("from_logits"):
        return output
    if label_kind(term.loss) == "binary":
        return scipy.special.expit(output)
    return scipy.special.softmax(output, term.option("axis", -1))


def as_losses_read(model: keras.Model, y_pred: Tree) -> Tree:
    """`y_pred`, with its logits in place of a softmax or sigmoid whose loss expects logits.

    Keras's losses find those on the tensor, but an array has lost them.
    """
    logits = {
        id(term.y_pred): found
        for term in loss_terms(model, None, y_pred, None)
        if (found := internals.logits_of(term.y_pred)) is not None
        and label_kind(term.loss)
        and term.option("from_logits")
    }
    return keras.tree.map_structure(lambda output: logits.get(id(output), output), y_pred)


def target_terms(model: keras.Model, y_pred: Tree, found: Sequence[tf.Tensor]) -> list[LossTerm]:
    """The model's losses, changed where they must be to take `targets`."""
    terms = loss_terms(model, None, y_pred, None)
    return [replace(t, loss=_soft(t), y_true=y) for t, y in zip(terms, found, strict=True)]


def _soft(term: LossTerm) -> keras.Loss:
    options = {"reduction": term.loss.reduction, "dtype": term.loss.dtype}
    if (
        term.kind in ("one_hot", "binary", "squared")
        or getattr(term.loss, "fn", None) in _DISTANCES
    ):
        return term.loss
    if kind := label_kind(term.loss):
        options["from_logits"] = term.option("from_logits", False)
        if kind == "binary":
            return keras.losses.BinaryCrossentropy(**options)
        return keras.losses.CategoricalCrossentropy(axis=term.option("axis", -1), **options)
    return keras.losses.MeanSquaredError(**options)
