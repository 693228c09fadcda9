"""A model's compiled loss, for each row by itself."""

import keras
import tensorflow as tf

from ..aliases import Tree
from ..compat.loss_terms import loss_terms
from ..compat.specs import map_arrays


def row_losses(
    model: keras.Model, y: Tree, y_pred: Tree, sample_weight: Tree = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """Each row's loss, and whether the row has anything to score.

    A loss is averaged over the row's time steps and summed over outputs with their `loss_weights`.
    Sample weights only leave out, as masks do, what they give a weight of zero.
    """
    losses, counts = [], []
    for term in loss_terms(model, y, y_pred, sample_weight):
        if not term.values.shape.rank:
            raise ValueError(
                f"The loss {term.loss.name!r} returns one number for the whole batch, so rows "
                "cannot be weighted. Make it return one loss per row."
            )
        within_row = list(range(1, term.values.shape.rank))
        scored = tf.cast(term.element_weights > 0, tf.float32)
        total = tf.reduce_sum(tf.cast(term.values, tf.float32) * scored, within_row)
        counts.append(tf.reduce_sum(scored, within_row))
        losses.append(term.weight * total / tf.maximum(counts[-1], 1))
    if not losses:
        raise ValueError("Weighting rows needs a loss. Pass `loss` to `compile()`.")
    return tf.add_n(losses), tf.add_n(counts) > 0


def times_sample_weight(
    model: keras.Model, y: Tree, y_pred: Tree, sample_weight: Tree, weights: tf.Tensor
) -> Tree:
    """`sample_weight` times one weight per row, shaped so that each output's loss takes it."""

    def of_rank(rank: int) -> tf.Tensor:
        return tf.reshape(weights, [-1] + [1] * (rank - 1))

    if sample_weight is not None:
        return map_arrays(
            lambda w: tf.cast(w, weights.dtype) * of_rank(w.shape.rank), sample_weight
        )
    ranks = {id(term.y_pred): term.values.shape.rank for term in loss_terms(model, y, y_pred, None)}
    if len(set(ranks.values())) == 1:
        return of_rank(max(ranks.values()))
    return map_arrays(lambda output: of_rank(ranks.get(id(output), 1)), y_pred)
