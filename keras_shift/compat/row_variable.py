"""Rows that a compiled step reads from a variable, on any device."""

import numpy as np
import tensorflow as tf


class RowVariable:
    """An array of any dtype, whose rows a traced step can gather and Python can replace.

    TensorFlow keeps an int32 variable on the host, where XLA on a GPU cannot reach it. So such rows
    are stored as int64, and cast back when they are read.

    Args:
        rows: The first rows.
        resizable: Whether later ones may differ in number.
    """

    def __init__(self, rows: np.ndarray, resizable: bool = False) -> None:
        self._dtype = tf.as_dtype(rows.dtype)
        shape = [None if resizable else len(rows), *rows.shape[1:]]
        self._variable = tf.Variable(self._stored(rows), shape=shape, trainable=False)

    def assign(self, rows: np.ndarray) -> None:
        self._variable.assign(self._stored(rows))

    def count(self) -> tf.Tensor:
        """The number of rows, as an int64."""
        return tf.shape(self._variable.value(), tf.int64)[0]

    def gather(self, indices: tf.Tensor) -> tf.Tensor:
        rows = tf.gather(self._variable, indices)
        return tf.cast(rows, tf.int32) if self._dtype == tf.int32 else rows

    def _stored(self, rows: np.ndarray) -> np.ndarray:
        return rows.astype(np.int64) if self._dtype == tf.int32 else rows
