"""What DIW's step reads and writes during one `fit`: the target rows and the rows' weights."""

import math
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..aliases import State
from ..compat.row_variable import RowVariable
from ..compat.specs import map_arrays
from ..compat.split_batch import gathered
from ..states import Part
from ..training.fit_data import ArrayData, FitData, unpack_data


def read_target(target_data: Any, fragment: FitData) -> ArrayData:
    """Bring `target_data` into memory, and check that its inputs look like `fragment`'s."""
    remedy = "Pass `target_data=(x, y)`: a small, correctly labelled sample of the target data."
    if target_data is None:
        raise ValueError(f"DIWModel has nothing to weight the rows towards. {remedy}")
    try:
        target = unpack_data(target_data)
    except ValueError as error:
        raise ValueError(f"`target_data` is empty, uneven or not a pair. {remedy}") from error
    if not isinstance(target, ArrayData):
        specs = keras.tree.flatten(target.spec)
        if target.length == math.inf or any(not isinstance(s, tf.TensorSpec | None) for s in specs):
            raise ValueError(f"`target_data` must be finite, and not sparse or ragged. {remedy}")
        batches = gathered(target.batches())
        if not batches:
            raise ValueError(f"`target_data` is empty. {remedy}")
        target = ArrayData(*keras.tree.map_structure(_joined, *batches))
    if target.y is None or target.sample_weight is not None:
        raise ValueError(f"`target_data` must have labels, and no sample weights. {remedy}")
    have, want = ([s.shape[1:] for s in keras.tree.flatten(f.spec[0])] for f in (target, fragment))
    if len(have) != len(want) or not all(map(tf.TensorShape.is_compatible_with, have, want)):
        raise ValueError(
            f"The rows of `target_data` have shape {', '.join(map(str, have))}, but the training "
            f"rows have {', '.join(map(str, want))}."
        )
    return target


def _joined(*parts: Any) -> np.ndarray | None:
    return None if parts[0] is None else np.concatenate(parts)


class DIWState:
    """Variables that change size between fits, so that one traced step serves them all.

    Every replica writes the same values, those of the global batch, so their copies stay equal.
    This is a plain object, which Keras does not save: no target row goes into a model's file.
    """

    def __init__(self, target: ArrayData, classes: int) -> None:
        self.spec = str(target.spec)
        self.target = map_arrays(partial(RowVariable, resizable=True), (target.x, target.y))
        self.target_counts = tf.Variable(np.zeros(classes), trainable=False)
        self.source_counts = tf.Variable(np.zeros(classes), trainable=False)
        self.epochs_per_row = tf.Variable(np.float64(0), trainable=False)
        self.weights = tf.Variable(np.ones(1, np.float32), shape=[None], trainable=False)
        self.rows: int | None = None

    def start(self, target: ArrayData, target_counts: Any, rows: int | None) -> None:
        """Begin a fit on `rows` rows in memory, or on a stream if that is None."""
        values = keras.tree.flatten((target.x, target.y))
        for variable, value in zip(keras.tree.flatten(self.target), values, strict=True):
            variable.assign(value)
        self.target_counts.assign(target_counts)
        self.source_counts.assign(np.zeros_like(target_counts))
        self.epochs_per_row.assign(1 / rows if rows else 0.0)
        # A power of two, because XLA compiles again for each size.
        self.weights.assign(np.ones(1 << ((rows or 1) - 1).bit_length(), np.float32))
        self.rows = rows

    def target_batch(self, step: tf.Tensor, size: tf.Tensor) -> tuple[Any, Any, tf.Tensor]:
        """This replica's part of the `step`-th target batch, and the size of the whole batch.

        Batches go round the shuffled rows. Parts are equal, so they can run past the batch's end.
        """
        rows = keras.tree.flatten(self.target)[0].count()
        size = tf.minimum(tf.cast(size, tf.int64), rows)
        context = tf.distribute.get_replica_context()
        part = -(-size // context.num_replicas_in_sync)
        offsets = tf.range(part) + part * tf.cast(context.replica_id_in_sync_group, tf.int64)
        indices = (step * size + offsets % size) % rows
        x, y = map_arrays(lambda variable: variable.gather(indices), self.target)
        return x, y, size

    def class_ratios(self, classes: tf.Tensor) -> tf.Tensor:
        """Count these one-hot rows, then give each class's target share over its source share."""
        source = self.source_counts.assign_add(tf.reduce_sum(classes, axis=0))
        target = self.target_counts * tf.sign(source)
        return tf.math.divide_no_nan(target * tf.reduce_sum(source), source * tf.reduce_sum(target))


class RowWeights(Part):
    """The weight that each training row last had: in a `matching` state, or as it was saved."""

    def __init__(self) -> None:
        self.matching: DIWState | None = None
        self._saved: np.ndarray | None = None

    def read(self) -> np.ndarray | None:
        if self.matching is None or self.matching.rows is None:
            return self._saved
        return self.matching.weights.numpy()[: self.matching.rows]

    def to_state(self) -> State:
        return {} if (weights := self.read()) is None else {"row_weights": weights}

    def from_state(self, state: State) -> None:
        self._saved = state.get("row_weights")
        if self.matching is not None:
            self.matching.rows = None
