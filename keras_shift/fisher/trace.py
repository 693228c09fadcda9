"""The trace of the current batch's Fisher, as a differentiable term: Algorithm 1 of C³."""

import contextlib
from collections.abc import Iterator

import keras
import tensorflow as tf

from ..aliases import Batch
from ..compat import internals, replicas
from ..compat.interception import full_precision
from .gradients import ForwardPass
from .likelihoods import RowNoise
from .plan import Plan


def summed_trace(
    model: keras.Model, plan: Plan, batch: Batch, estimator: str, directions: int
) -> tf.Tensor:
    """This replica's part of the sum, over the rows, of the trace of each row's Fisher.

    It is exact for tapped layers. For other weights it is the squared norm of the batch's gradient
    with a random sign on each row, whose expectation is the same (Hutchinson 1989).
    """
    rows = tf.range(replicas.total(tf.cast(replicas.rows(batch), tf.int64)))
    noise = RowNoise(model.optimizer.iterations.value, replicas.local(rows, batch))
    with _twice_differentiable(model.network):
        forward = ForwardPass(model, plan, batch, estimator, noise)
        # Replicas share the layers and trace in turns. This makes all of them wait for the last.
        share = replicas.share(batch)
    own, shared = [], []  # squares over this replica's rows, and over the global batch
    for direction in range(directions):
        vectors = forward.directions.vectors(direction)
        for gradients in forward.backward(vectors).values():
            own.append(gradients.squares())
        if plan.untapped:
            signs = noise.signs(tf.shape(noise.row_numbers), tf.float32)
            signed = [_times_rows(vector, signs) for vector in vectors]
            for gradient in forward.gradient(signed, [weight.value for weight in plan.untapped]):
                shared.append(tf.square(replicas.total(tf.convert_to_tensor(gradient))))
    return _sum(own) + share * _sum(shared)


@contextlib.contextmanager
def _twice_differentiable(network: keras.Layer) -> Iterator[None]:
    """Avoid the kernels that lack a second derivative.

    cuDNN's recurrent kernels have none, and XLA has max pooling's in float32 alone.
    """
    layers = internals.all_layers(network)
    recurrent = [(each, each.use_cudnn) for each in layers if getattr(each, "use_cudnn", False)]
    try:
        for layer, _ in recurrent:
            layer.use_cudnn = False
        with full_precision(network):
            yield
    finally:
        for layer, setting in recurrent:
            layer.use_cudnn = setting


def _sum(parts: list[tf.Tensor]) -> tf.Tensor:
    return sum(tf.cast(tf.reduce_sum(part), tf.float32) for part in parts)


def _times_rows(vector: tf.Tensor, signs: tf.Tensor) -> tf.Tensor:
    if not vector.shape.rank:
        raise ValueError(
            "`trace_strength` needs a loss function that returns one value per row, but this one "
            "returns a scalar. Remove its mean over the rows."
        )
    return vector * tf.cast(signs, vector.dtype)[(..., *[None] * (vector.shape.rank - 1))]
