"""Rows that only fill a short batch up to the size for which XLA compiled the step."""

import contextlib
import threading
from collections.abc import Iterator
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from . import internals
from .interception import intercepted

_thread = threading.local()


@contextlib.contextmanager
def padded(network: keras.Layer, is_real: tf.Tensor) -> Iterator[None]:
    """In this block, the loss, the metrics and batch statistics count only the rows `is_real`."""
    layers = [each for each in internals.all_layers(network) if hasattr(each, "moving_mean")]
    _thread.is_real = is_real
    try:
        with intercepted([(layer, partial(_masked_call, layer)) for layer in layers]):
            yield
    finally:
        del _thread.is_real


def real_rows() -> tf.Tensor | None:
    """For each row of the step's batch, whether it is real. None if the batch is not padded."""
    return getattr(_thread, "is_real", None)


def with_mask(inputs: tf.Tensor, options: dict[str, Any]) -> dict[str, Any]:
    """The `options` of a normalization layer's call, with the padding masked out.

    Rows that the step has added after the batch's own, such as draws to rehearse, are real.
    """
    if (is_real := real_rows()) is None:
        return options
    shape = tf.shape(inputs)
    mask = tf.concat([is_real, tf.ones(shape[:1], tf.bool)], 0)[: shape[0]]
    mask = mask[(..., *[None] * (inputs.shape.rank - 2))]
    return options | {"mask": tf.broadcast_to(mask, shape[:-1])}


def _masked_call(layer: keras.Layer, inputs: tf.Tensor, **options: Any) -> tf.Tensor:
    return type(layer).call(layer, inputs, **with_mask(inputs, options))
