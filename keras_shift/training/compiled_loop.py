"""Whole epochs of a model's own step in one compiled call, for rows that are in memory.

`fit` pays for an input pipeline, a Python call and callbacks at every step, which is most of the
time for a small network. The loop is traced once per model, for any number of rows and epochs.
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .rows import ArrayFragment, map_arrays, packed, spec_of

MAX_BYTES = 2**28
"""Larger fragments go through `fit`, which does not copy all rows to the device at once."""


def fits(fragment: ArrayFragment) -> bool:
    leaves = keras.tree.flatten(packed(fragment.arrays))
    plain = all(leaf is not None and leaf.dtype != object for leaf in leaves)
    return plain and sum(leaf.nbytes for leaf in leaves) <= MAX_BYTES


class CompiledLoop:
    """Runs `step` (the model's `train_step` or `test_step`) over batches, epoch after epoch."""

    def __init__(self, model: keras.Model, step: Callable[[Any], dict[str, Any]]) -> None:
        self._model = model
        self._step = step
        self._traced: dict[str, Any] = {}

    def bind(
        self, fragment: ArrayFragment, batch_size: int
    ) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
        """Return a function from row orders, `(epochs, rows)`, to each epoch's logs."""
        data = map_arrays(lambda a: tf.convert_to_tensor(self._padded(a)), packed(fragment.arrays))
        spec = spec_of(data)
        if (key := str(spec)) not in self._traced:
            self._traced[key] = self._trace(spec)
        function = self._traced[key]
        steps = fragment.rows // batch_size

        def run(orders: np.ndarray) -> dict[str, np.ndarray]:
            orders = orders.astype(np.int32)
            full = orders[:, : steps * batch_size].reshape(len(orders), steps, batch_size)
            full = self._padded(full.swapaxes(0, 1))
            last = orders[:, steps * batch_size :]
            logs = function(data, *map(tf.constant, (full, np.int32(steps), last)))
            return {name: values.numpy() for name, values in logs.items()}

        return run

    def _padded(self, array: np.ndarray) -> np.ndarray:
        """XLA compiles again for each shape, so lengthen `array` to a power of two."""
        if not self._model.jit_compile:
            return array
        spare = (1 << max(len(array) - 1, 0).bit_length()) - len(array)
        return np.concatenate([array, np.zeros((spare, *array.shape[1:]), array.dtype)])

    def _trace(self, spec: Any) -> Any:
        model = self._model
        step = tf.function(self._step, input_signature=[spec], autograph=False)
        like = step.get_concrete_function().structured_outputs

        def epochs(data: Any, full: tf.Tensor, steps: tf.Tensor, last: tf.Tensor) -> Any:
            def on_rows(rows: tf.Tensor) -> Any:
                return step(map_arrays(lambda leaf: tf.gather(leaf, rows), data))

            def epoch(index: tf.Tensor, history: Any) -> Any:
                model.reset_metrics()
                _, logs = tf.while_loop(
                    lambda batch, _: batch < steps,
                    lambda batch, _: (batch + 1, on_rows(full[batch, index])),
                    (0, {name: tf.zeros(log.shape, log.dtype) for name, log in like.items()}),
                    parallel_iterations=1,
                )
                logs = tf.cond(tf.shape(last)[1] > 0, lambda: on_rows(last[index]), lambda: logs)
                return index + 1, {name: history[name].write(index, logs[name]) for name in like}

            count = tf.shape(last)[0]
            empty = {
                name: tf.TensorArray(log.dtype, count, element_shape=log.shape)
                for name, log in like.items()
            }
            _, history = tf.while_loop(
                lambda index, _: index < count, epoch, (0, empty), parallel_iterations=1
            )
            return {name: logs.stack() for name, logs in history.items()}

        orders = [tf.TensorSpec([None] * rank, tf.int32) for rank in (3, 0, 2)]
        function = tf.function(epochs, jit_compile=model.jit_compile, autograph=False)
        return function.get_concrete_function(spec, *orders)
