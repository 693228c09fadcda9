"""The shapes and dtypes of batches, and functions that are traced once for each."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from ..aliases import Tree


def map_arrays(function: Callable[[Any], Any], structure: Tree) -> Tree:
    """`keras.tree.map_structure` that leaves None alone."""
    return keras.tree.map_structure(lambda v: None if v is None else function(v), structure)


def as_tensors(batch: Tree) -> Tree:
    return map_arrays(lambda leaf: leaf if tf.is_tensor(leaf) else tf.constant(leaf), batch)


def spec_of(batch: Tree, rows: int | None = None) -> Tree:
    """The shapes and dtypes of `batch`, for `rows` or any number. Its leaves may be specs."""

    def spec(leaf: Any) -> tf.TypeSpec:
        shape = [rows, *leaf.shape[1:]]
        if isinstance(leaf, tf.SparseTensor | tf.SparseTensorSpec):
            return tf.SparseTensorSpec(shape, leaf.dtype)
        if isinstance(leaf, tf.RaggedTensor):
            leaf = tf.type_spec_from_value(leaf)
        if isinstance(leaf, tf.RaggedTensorSpec):
            return tf.RaggedTensorSpec(shape, leaf.dtype, leaf.ragged_rank, leaf.row_splits_dtype)
        return tf.TensorSpec(shape, leaf.dtype)

    return map_arrays(spec, batch)


class Traces:
    """`function`, traced for one spec of its batch after another, and as seldom as can be.

    Args:
        function: Takes a batch, and then arguments of the specs `others`.
    """

    def __init__(self, function: Callable[..., Any], *others: Any) -> None:
        self._function, self._others = tf.function(function, autograph=False), others
        self._traced: dict[str, tuple[Tree, Any]] = {}

    def for_spec(self, spec: Tree) -> Callable[..., Any]:
        kind = str(map_arrays(lambda leaf: (type(leaf), leaf.dtype, leaf.shape.rank), spec))
        if kind in self._traced:
            known, function = self._traced[kind]
            # Sequences of another length are traced once more, for any length.
            spec = keras.tree.map_structure(
                lambda old, new: old and old.most_specific_common_supertype([new]), known, spec
            )
            if spec == known:
                return function
        self._traced[kind] = spec, self._function.get_concrete_function(spec, *self._others)
        return self._traced[kind][1]
