"""Turning what users pass as inputs, labels and weights into NumPy arrays, as Keras would."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import scipy.sparse
import tensorflow as tf

from ..aliases import Batch, Tree
from ..compat.specs import map_arrays


def is_composite(leaf: Any) -> bool:
    return isinstance(leaf, tf.SparseTensor | tf.RaggedTensor) or scipy.sparse.issparse(leaf)


def as_tensor(leaf: Any) -> Any:
    leaf = _as_array(leaf)
    if not scipy.sparse.issparse(leaf):
        return leaf
    entries = leaf.tocoo()
    indices = np.stack([entries.row, entries.col], axis=1)
    return tf.sparse.reorder(tf.SparseTensor(indices, _as_array(entries.data), entries.shape))


def as_batch(element: Any) -> Batch:
    def part(value: Any) -> Any:
        if isinstance(value, list | tuple) and not _holds_arrays(value):
            value = np.asarray(value)  # plain rows, not one array per input
        return map_arrays(_as_array, keras.tree.lists_to_tuples(value))

    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(element)
    return part(x), part(y), part(sample_weight)


def converted_spec(spec: Tree, class_weight: Mapping[int, float] | None) -> Batch:
    """What `as_batch` and then `weighted` make of a dataset's elements, which have `spec`."""

    def converted(leaf: tf.TypeSpec) -> tf.TypeSpec:
        is_float = isinstance(leaf, tf.TensorSpec) and leaf.dtype in (
            tf.half,
            tf.float32,
            tf.double,
        )
        return tf.TensorSpec(leaf.shape, keras.config.floatx()) if is_float else leaf

    x, y, sample_weight = (
        map_arrays(converted, keras.tree.lists_to_tuples(part))
        for part in keras.utils.unpack_x_y_sample_weight(spec)
    )
    if class_weight and isinstance(y, tf.TensorSpec):
        sample_weight = tf.TensorSpec(y.shape[: max(y.shape.rank - 1, 1)], keras.config.floatx())
    return x, y, sample_weight


def _holds_arrays(value: Any) -> bool:
    return any(getattr(leaf, "shape", ()) != () for leaf in keras.tree.flatten(value))


def _as_array(leaf: Any) -> Any:
    """Convert as Keras does: a pandas Series is one column, and floats take the default dtype."""
    if is_composite(leaf):
        return leaf
    if isinstance(leaf, np.ma.MaskedArray) and np.ma.is_masked(leaf):
        leaf = np.ma.filled(leaf.astype(float), np.nan)
    array = np.asarray(leaf.to_frame() if hasattr(leaf, "to_frame") else leaf)
    if array.dtype.kind in "SUO" and any(isinstance(cell, str | bytes) for cell in array.flat):
        return array.astype(object)
    if array.dtype.kind == "O":
        import pandas as pd  # late, since it is slow to import and few callers need it

        array = np.where(pd.isna(array), np.nan, array)
    return array.astype(keras.config.floatx(), copy=False) if array.dtype.kind in "fO" else array


def weighted(batch: Batch, class_weight: Mapping[int, float] | None) -> Batch:
    """Turn class weights into sample weights."""
    x, y, sample_weight = batch
    if not class_weight:
        return batch
    if sample_weight is not None or keras.tree.is_nested(y):
        raise ValueError(
            "`class_weight` needs a single output and no sample weights. Fold the class weights "
            "into `sample_weight` instead."
        )
    if y.dtype == object:
        return batch  # words, which the checks refuse with the remedy
    if y.ndim > 1:
        y = y.argmax(-1) if y.shape[-1] > 1 else y[..., 0]
    weights = np.ones(y.shape, keras.config.floatx())
    for label, weight in class_weight.items():
        weights[np.round(y) == int(label)] = weight
    return x, batch[1], weights
