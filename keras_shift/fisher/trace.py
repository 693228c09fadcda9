"""The trace of the current batch's Fisher, as a differentiable term: Algorithm 1 of C³."""

from typing import Any

import keras
import tensorflow as tf

from ..compat import replicas
from .gradients import ForwardPass
from .likelihoods import RowNoise
from .plan import Plan


def summed_trace(
    model: keras.Model, plan: Plan, batch: Any, estimator: str, directions: int
) -> tf.Tensor:
    """This replica's part of the sum, over the rows, of the trace of each row's Fisher.

    It is exact for tapped layers. For other weights it is the squared norm of the batch's gradient
    with a random sign on each row, whose expectation is the same (Hutchinson 1989).
    """
    rows = tf.range(replicas.total(replicas.rows(batch)), dtype=tf.int64)
    noise = RowNoise(model.optimizer.iterations.value, replicas.local(rows, batch))
    forward = ForwardPass(model, plan, batch, estimator, noise)
    own, shared = [], []  # squares over this replica's rows, and over the global batch
    for direction in range(directions):
        vectors = forward.directions.vectors(direction)
        for gradients in forward.backward(vectors).values():
            own += gradients.squares()
        if plan.untapped:
            signs = noise.signs(tf.shape(noise.row_numbers), tf.float32)
            signed = [_times_rows(vector, signs) for vector in vectors]
            for gradient in forward.gradient(signed, [weight.value for weight in plan.untapped]):
                shared.append(tf.square(replicas.total(tf.convert_to_tensor(gradient))))
    return _sum(own) + replicas.share(batch) * _sum(shared)


def _sum(parts: list[tf.Tensor]) -> tf.Tensor:
    return sum(tf.cast(tf.reduce_sum(part), tf.float32) for part in parts)


def _times_rows(vector: tf.Tensor, signs: tf.Tensor) -> tf.Tensor:
    if not vector.shape.rank:
        raise ValueError(
            "`trace_strength` needs a loss function that returns one value per row, but this one "
            "returns a scalar. Remove its mean over the rows."
        )
    return vector * tf.cast(signs, vector.dtype)[(..., *[None] * (vector.shape.rank - 1))]
