"""The compiled loop wholly inside XLA, for dense networks, whose steps take microseconds.

XLA compiles for fixed shapes. So each call gets a block with room for a fixed number of batches,
and a short batch is filled up with rows that count for nothing. That is exact only where it is
known how one row can affect another, which `can_pad` decides.
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, metrics

from ..aliases import Logs, Tree
from ..compat import internals, padding
from ..compat.loss_terms import LossTerm
from ..compat.specs import map_arrays, spec_of
from .checks import STEP_METHODS, is_stock
from .compiled_loop import Epochs, last_logs, on_device, rows_from, stacked_logs
from .fit_data import ArrayData, packed

MOST_PADDING = 256
"""Rows in each epoch. More would cost as much as leaving XLA for the short batch."""

_BLOCK_BYTES, _BLOCK_STEPS = 2**22, 512

# Not Dropout: XLA draws other masks, so a short batch would differ from that of `fit`'s route.
_LAYERS = (
    layers.Activation,
    layers.Add,
    layers.BatchNormalization,
    layers.Concatenate,
    layers.Dense,
    layers.Flatten,
    layers.InputLayer,
    layers.LayerNormalization,
    layers.LeakyReLU,
    layers.PReLU,
    layers.ReLU,
    layers.Rescaling,
)
_METRICS = (
    metrics.AUC,
    metrics.BinaryAccuracy,
    metrics.CategoricalAccuracy,
    metrics.MeanAbsoluteError,
    metrics.MeanSquaredError,
    metrics.SparseCategoricalAccuracy,
)


def can_pad(model: keras.Model, network: keras.Layer, terms: list[LossTerm]) -> bool:
    """Whether `padding.padded` keeps the added rows out of all that the model's steps compute."""
    methods = (getattr(model, name) for name in ("call", *STEP_METHODS))
    return (
        all(method.__module__.startswith("keras_shift.") for method in methods)
        and all(map(_keeps_rows_apart, internals.all_layers(network)))
        and len(terms) == 1
        and terms[0].kind is not None
        and terms[0].loss.reduction not in (None, "none")
        and terms[0].option("axis", -1) == -1
        and len(terms[0].y_pred.shape) == 2
        and all(
            type(each) in _METRICS for part in internals.compiled_metrics(model) for each in part
        )
    )


def _keeps_rows_apart(layer: keras.Layer) -> bool:
    if layer.activity_regularizer is not None:
        return False
    if type(layer) is keras.Sequential:
        return True
    if isinstance(layer, keras.Function):  # a Functional model, which may hold bare operations
        operations = layer.operations
        return is_stock(type(layer)) and all(isinstance(op, keras.Layer) for op in operations)
    activation = getattr(layer, "activation", None)
    return (
        type(layer) in _LAYERS
        and getattr(layer, "axis", -1) in (-1, [-1])
        and (activation is None or is_stock(activation))
    )


class PaddedLoop:
    """Does what a `CompiledLoop` does, in one XLA program for each batch size."""

    def __init__(self, model: Any, step: Callable[[Tree], Logs]) -> None:
        self._model, self._step = model, step
        self._functions: dict[tuple[str, int], Any] = {}

    def bind(self, fragment: ArrayData, batch_size: int) -> Epochs:
        arrays = packed(fragment.arrays)
        data, spec = on_device(arrays), spec_of(arrays)
        batch_bytes = batch_size * sum(leaf[:1].nbytes for leaf in keras.tree.flatten(arrays))
        room = int(np.clip(_BLOCK_BYTES // batch_bytes, 1, _BLOCK_STEPS))
        if (key := (str(spec), batch_size)) not in self._functions:
            self._functions[key] = self._trace(spec_of(data), spec, batch_size, room)

        def run_block(batches: np.ndarray, begins_epoch: bool) -> dict[str, np.ndarray]:
            epochs, steps, _ = batches.shape
            block = np.full((room, batch_size), -1, np.int32)
            block[: epochs * steps] = batches.reshape(-1, batch_size)
            plan = tf.constant([epochs, steps, begins_epoch], tf.int32)
            logs = self._functions[key](data, tf.constant(block), plan)
            return {name: values.numpy()[:epochs] for name, values in logs.items()}

        def run(orders: np.ndarray) -> dict[str, np.ndarray]:
            batches = np.pad(orders, [(0, 0), (0, -fragment.rows % batch_size)], constant_values=-1)
            batches = batches.reshape(len(orders), -1, batch_size)
            # A block holds several whole epochs, or a part of one.
            steps, found = batches.shape[1], []
            epochs = max(room // steps, 1)
            for epoch in range(0, len(orders), epochs):
                for step in range(0, steps, room):
                    logs = run_block(batches[epoch : epoch + epochs, step : step + room], step == 0)
                found.append(logs)
            return {name: np.concatenate([each[name] for each in found]) for name in logs}

        return run

    def _trace(self, held: Tree, spec: Tree, batch_size: int, room: int) -> Any:
        model = self._model

        def padded_step(batch: Tree, is_real: tf.Tensor) -> Logs:
            with padding.padded(model.network, is_real):
                return self._step(batch)

        step = tf.function(padded_step, autograph=False).get_concrete_function(
            spec_of(spec, batch_size),
            tf.TensorSpec([batch_size], tf.bool),
        )
        like = step.structured_outputs

        def run_block(batches: Tree, is_real: tf.Tensor, plan: tf.Tensor) -> Logs:
            epochs, steps, begins_epoch = tf.unstack(plan)

            def step_on(index: tf.Tensor) -> Logs:
                return step(*map_arrays(lambda leaf: tf.gather(leaf, index), (batches, is_real)))

            def epoch(index: tf.Tensor) -> Logs:
                tf.cond(begins_epoch > 0, model.reset_metrics, lambda: None)
                return last_logs(lambda i: step_on(index * steps + i), steps, like)

            return stacked_logs(epoch, epochs, like, room)

        def gather_and_run(data: Tree, block: tf.Tensor, plan: tf.Tensor) -> Logs:
            # Outside XLA, since the number of rows varies. Padding repeats a real row.
            arguments = rows_from(data, tf.maximum(block, 0), spec), block >= 0, plan
            xla = tf.function(run_block, jit_compile=True, autograph=False)
            return xla.get_concrete_function(*arguments)(*arguments)

        numbers = [tf.TensorSpec(shape, tf.int32) for shape in ([room, batch_size], [3])]
        return tf.function(gather_and_run, autograph=False).get_concrete_function(held, *numbers)
