"""The order of an in-memory fragment's rows, which depends on a seed and the epoch alone."""

import math
import random
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..compat.specs import map_arrays
from ..compat.workers import from_chief, has_several_workers
from .fit_data import ArrayData, packed
from .settings import listed


def epoch_orders(rows: int, rng: np.random.Generator | None) -> Iterator[np.ndarray]:
    """The rows' order for one epoch after another; their own order without an `rng`."""
    while True:
        yield np.arange(rows) if rng is None else rng.permutation(rows)


class OrderedBatches(keras.callbacks.Callback):
    """A dataset that follows `orders`, and the callback that turns its epochs."""

    def __init__(self, fragment: ArrayData, batch_size: int, orders: Iterator[np.ndarray]):
        super().__init__()
        self._orders = orders
        with tf.device("CPU"):  # where tf.data runs
            order = self._order = tf.Variable(np.arange(fragment.rows), trainable=False)
            data = map_arrays(tf.convert_to_tensor, packed(fragment.arrays))

        def batch(start: tf.Tensor) -> Any:
            return map_arrays(lambda leaf: tf.gather(leaf, order[start : start + batch_size]), data)

        stop = math.ceil(fragment.rows / batch_size) * batch_size
        self._dataset = tf.data.Dataset.range(0, stop, batch_size).map(batch).prefetch(2)

    def in_place_of(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """What replaces the arrays among the `arguments` of `fit`."""
        callbacks = [self, *listed(arguments.get("callbacks"))]
        data = {"x": self._dataset, "y": None, "sample_weight": None}
        return data | {"shuffle": False, "callbacks": callbacks}

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._order.assign(next(self._orders))


def shuffled_alike(
    strategy: tf.distribute.Strategy,
    fragment: ArrayData,
    arguments: dict[str, Any],
    rng: np.random.Generator | None,
) -> dict[str, Any]:
    """The arguments of `fit`, with `fragment` shuffled by `rng`, or as the chief shuffles it.

    Each worker takes its part of every batch, so their own orders would repeat and skip rows.
    """
    if rng is None:
        if not has_several_workers(strategy):
            return arguments
        (seed,) = from_chief(strategy, [np.int64(random.getrandbits(62))])  # as Keras draws seeds
        rng = np.random.default_rng(int(seed))
    batch_size = arguments.get("batch_size") or 32
    orders = epoch_orders(fragment.rows, rng)
    batches = OrderedBatches(fragment, batch_size, orders)
    return arguments | batches.in_place_of(arguments) | {"batch_size": batch_size}
