"""The pieces of a step, with the loss, logs and gradient of the global batch however it is cut."""

from typing import Any

import keras
import tensorflow as tf

from ..aliases import Tree
from . import internals, replicas
from .loss_terms import loss_terms
from .strategies import for_optimizer


def logged_loss(
    model: keras.Model, x: Tree, y: Tree, y_pred: Tree, sample_weight: Tree, training: bool = True
) -> tf.Tensor:
    """Compute and log this replica's part of the loss. The parts add up to the batch's loss."""
    loss = model.compute_loss(x, y, y_pred, sample_weight, training=training)
    log_part(internals.loss_tracker(model), loss, x)
    return loss


def log_part(mean: keras.Metric, part: tf.Tensor, batch: Tree) -> None:
    """Add the sum of the replicas' `part` to a running mean over rows."""
    rows = replicas.total(tf.cast(replicas.rows(batch), tf.float32))
    mean.update_state(part * replicas.count(), sample_weight=rows)


def replica_loss(model: keras.Model, y: Tree, y_pred: Tree, sample_weight: Tree) -> tf.Tensor:
    """`compute_loss`, for a batch that is cut or for several outputs.

    Keras divides by the number of replicas, which is right only for equal, unmasked parts. And in
    each output's own log, it weighs a batch by its rows only if the trace knows them.
    """
    share, terms = replicas.share(y_pred), loss_terms(model, y, y_pred, sample_weight)
    parts = [tf.cast(term.replica_part(share), tf.float32) for term in terms]
    for tracker, part in zip(internals.output_loss_trackers(model), parts, strict=False):
        log_part(tracker, part, y_pred)
    added = sum(tf.reduce_sum(tf.cast(loss, tf.float32)) for loss in model.losses)
    return share * added + sum(t.weight * part for t, part in zip(terms, parts, strict=True))


def apply(model: keras.Model, gradients: list[Any]) -> None:
    """Step on this replica's loss-scaled gradients, one per trainable weight."""
    if gradients:
        model.optimizer.apply(for_optimizer(model.optimizer, gradients), model.trainable_weights)
