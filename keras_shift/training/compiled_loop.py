"""Whole epochs of a model's own step in one graph call, for rows that are in memory.

`fit` pays for an input pipeline, a Python call and callbacks at every step, which is most of the
time for a small network. The loop is traced once per model, for any number of rows and epochs.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from ..aliases import Logs, Tree
from ..compat.specs import map_arrays, spec_of
from .fit_data import ArrayData, packed

MAX_BYTES = 2**28
"""Larger fragments go through `fit`, which does not copy all rows to the device at once."""

Epochs: TypeAlias = Callable[[np.ndarray], dict[str, np.ndarray]]
"""Takes the rows' order in each epoch, `(epochs, rows)`, and returns each epoch's logs."""


_WIDER = {tf.uint8: tf.half, tf.int8: tf.half, tf.uint16: tf.float32, tf.int16: tf.float32}


def on_device(arrays: Tree) -> Tree:
    """A GPU cannot gather narrow integers outside XLA, so they wait as floats that hold them."""

    def widened(tensor: tf.Tensor) -> tf.Tensor:
        return tf.cast(tensor, _WIDER.get(tensor.dtype, tensor.dtype))

    return map_arrays(lambda array: widened(tf.convert_to_tensor(array)), arrays)


def rows_from(data: Tree, rows: tf.Tensor, spec: Tree) -> Tree:
    """Some `rows` of what `on_device` gave, in the dtypes of `spec` again."""
    return keras.tree.map_structure(
        lambda leaf, wanted: tf.cast(tf.gather(leaf, rows), wanted.dtype), data, spec
    )


def fits(fragment: ArrayData) -> bool:
    leaves = keras.tree.flatten(packed(fragment.arrays))
    plain = all(leaf is not None and leaf.dtype != object for leaf in leaves)
    return plain and sum(leaf.nbytes for leaf in leaves) <= MAX_BYTES


class CompiledLoop:
    """Runs `step` (the model's `train_step` or `test_step`) over batches, epoch after epoch.

    With `jit_compile`, XLA takes the full batches. It would compile again for each size of a short
    last batch, so that one runs as a plain graph.
    """

    def __init__(self, model: keras.Model, step: Callable[[Tree], Logs]) -> None:
        self._model, self._step = model, step
        self._functions: dict[tuple[str, int | None], Any] = {}

    def bind(self, fragment: ArrayData, batch_size: int) -> Epochs:
        arrays = packed(fragment.arrays)
        data, spec = on_device(arrays), spec_of(arrays)
        xla_rows = batch_size if self._model.jit_compile else None
        if (key := (str(spec), xla_rows)) not in self._functions:
            self._functions[key] = self._trace(spec_of(data), spec, xla_rows)

        def run(orders: np.ndarray) -> dict[str, np.ndarray]:
            steps = orders.shape[1] // batch_size
            full, last = np.split(orders.astype(np.int32), [steps * batch_size], axis=1)
            full = full.reshape(len(orders), steps, batch_size)
            logs = self._functions[key](data, tf.constant(full), tf.constant(last))
            return {name: values.numpy() for name, values in logs.items()}

        return run

    def _trace(self, held: Tree, spec: Tree, xla_rows: int | None) -> Any:
        short_step = tf.function(self._step, autograph=False).get_concrete_function(spec)
        full_step, like = short_step, short_step.structured_outputs
        if xla_rows:  # XLA must know the size of what a recurrent layer collects over its steps
            xla = tf.function(self._step, jit_compile=True, autograph=False)
            full_step = xla.get_concrete_function(spec_of(spec, xla_rows))

        def epochs(data: Tree, full: tf.Tensor, last: tf.Tensor) -> Logs:
            def batch(rows: tf.Tensor) -> Tree:
                return rows_from(data, rows, spec)

            def epoch(index: tf.Tensor) -> Logs:
                self._model.reset_metrics()
                logs = last_logs(lambda i: full_step(batch(full[index, i])), steps, like)
                has_rest = tf.shape(last)[1] > 0
                return tf.cond(has_rest, lambda: short_step(batch(last[index])), lambda: logs)

            count, steps = tf.shape(full)[0], tf.shape(full)[1]
            return stacked_logs(epoch, count, like, room=count)

        orders = [tf.TensorSpec([None] * rank, tf.int32) for rank in (3, 2)]
        return tf.function(epochs, autograph=False).get_concrete_function(held, *orders)


def last_logs(step: Callable[[tf.Tensor], Logs], count: tf.Tensor, like: Logs) -> Logs:
    """Run `step` for each number below `count`, in a graph loop. Zeros if there is none."""
    zeros = {name: tf.zeros(log.shape, log.dtype) for name, log in like.items()}
    return tf.while_loop(
        lambda i, _: i < count, lambda i, _: (i + 1, step(i)), (0, zeros), parallel_iterations=1
    )[1]


def stacked_logs(
    epoch: Callable[[tf.Tensor], Logs], count: tf.Tensor, like: Logs, room: tf.Tensor | int
) -> Logs:
    """Run `epoch` for each number below `count`, and stack its logs in arrays of `room` rows."""

    def record(index: tf.Tensor, history: Logs) -> tuple[tf.Tensor, Logs]:
        logs = epoch(index)
        return index + 1, {name: history[name].write(index, logs[name]) for name in like}

    empty = {
        name: tf.TensorArray(log.dtype, room, element_shape=log.shape) for name, log in like.items()
    }
    _, history = tf.while_loop(lambda i, _: i < count, record, (0, empty), parallel_iterations=1)
    return {name: logs.stack() for name, logs in history.items()}
