"""Whole epochs of a model's own step in one compiled call, for rows that are in memory.

`fit` pays for an input pipeline, a Python call and callbacks at every step, which is most of the
time for a small network. The loop is traced once per model, for any number of rows and epochs.
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..aliases import Logs
from .conversion import map_arrays
from .fit_data import ArrayData, packed, spec_of

MAX_BYTES = 2**28
"""Larger fragments go through `fit`, which does not copy all rows to the device at once."""


def fits(fragment: ArrayData) -> bool:
    leaves = keras.tree.flatten(packed(fragment.arrays))
    plain = all(leaf is not None and leaf.dtype != object for leaf in leaves)
    return plain and sum(leaf.nbytes for leaf in leaves) <= MAX_BYTES


class CompiledLoop:
    """Runs `step` (the model's `train_step` or `test_step`) over batches, epoch after epoch."""

    def __init__(self, model: keras.Model, step: Callable[[Any], Logs]) -> None:
        self._model = model
        self._step = step
        self._steps: dict[str, Any] = {}
        self._loops: dict[Any, Any] = {}

    def bind(
        self, fragment: ArrayData, batch_size: int
    ) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
        """Return a function from row orders, `(epochs, rows)`, to each epoch's logs."""
        data = map_arrays(lambda a: tf.convert_to_tensor(self._padded(a)), packed(fragment.arrays))
        spec = spec_of(data)

        def run(orders: np.ndarray) -> dict[str, np.ndarray]:
            orders = orders.astype(np.int32)
            steps, rest = divmod(orders.shape[1], batch_size)
            function = self._function(spec, batch_size, rest)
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

    def _function(self, spec: Any, batch_size: int, rest: int) -> Any:
        if (key := str(spec)) not in self._steps:
            step = tf.function(self._step, input_signature=[spec], autograph=False)
            self._steps[key] = step.get_concrete_function()
        any_size = self._steps[key]
        # XLA must know the size of what a recurrent layer collects over its time steps.
        is_sized = self._model.jit_compile and any(
            op.type == "TensorListReserve" for op in any_size.graph.get_operations()
        )
        sizes = (batch_size, rest) if is_sized else (None, None)
        if (key, sizes) not in self._loops:
            step = tf.function(self._step, autograph=False) if is_sized else any_size
            self._loops[key, sizes] = self._trace(step, any_size.structured_outputs, spec, *sizes)
        return self._loops[key, sizes]

    def _trace(
        self, step: Any, like: Logs, spec: Any, batch_size: int | None, rest: int | None
    ) -> Any:
        model = self._model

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
                if rest != 0:
                    has_rest = tf.shape(last)[1] > 0
                    logs = tf.cond(has_rest, lambda: on_rows(last[index]), lambda: logs)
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

        shapes: list[list[int | None]] = [[None, None, batch_size], [], [None, rest]]
        orders = [tf.TensorSpec(shape, tf.int32) for shape in shapes]
        function = tf.function(epochs, jit_compile=model.jit_compile, autograph=False)
        return function.get_concrete_function(spec, *orders)
