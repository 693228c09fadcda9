"""A convolution's input, unfolded so that the convolution is a sum of products.

Both functions take a convolution of any kind, and its input with the channels last.
"""

import math
from typing import Any, NamedTuple

import keras
import tensorflow as tf


class _Axis(NamedTuple):
    """How the kernel moves along one axis."""

    size: int
    stride: int
    dilation: int

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1


def patches(layer: keras.Layer, inputs: tf.Tensor) -> tf.Tensor:
    """What the kernel covers at each output position: `(rows, *positions, kernel entries)`."""
    inputs = _padded(layer, inputs)
    # One axis at a time, from the last. Each step copies the runs that the previous one joined,
    # which is three times as fast on few channels as copying pixel by pixel.
    for number, axis in reversed(list(enumerate(_axes(layer), 1))):
        if axis.size == axis.stride == 1:
            continue
        shape = keras.ops.shape(inputs)
        before, (length, *after, run) = shape[:number], shape[number:]
        count, inner = (length - axis.span) // axis.stride + 1, math.prod(after)
        covered = tf.range(count)[:, None, None] * axis.stride + tf.range(axis.size) * axis.dilation
        places = covered * inner + tf.range(inner)[:, None]
        runs = tf.gather(tf.reshape(inputs, [*before, length * inner, run]), places, axis=number)
        inputs = tf.reshape(runs, [*before, count, *after, axis.size * run])
    return inputs


def shifted_copies(layer: keras.Layer, inputs: tf.Tensor) -> list[tf.Tensor]:
    """For each place in the kernel's window, what it meets: `(rows, *positions, channels)`."""

    def shifted(copy: tf.Tensor, number: int, axis: _Axis, start: int) -> tf.Tensor:
        stop = start + keras.ops.shape(copy)[number] - axis.span + 1
        # A strided slice copies value by value, and takes five times as long.
        return tf.gather(copy, tf.range(start, stop, axis.stride), axis=number)

    copies = [_padded(layer, inputs)]
    for number, axis in enumerate(_axes(layer), 1):
        starts = range(0, axis.span, axis.dilation)
        copies = [shifted(copy, number, axis, start) for copy in copies for start in starts]
    return copies


def _axes(layer: keras.Layer) -> list[_Axis]:
    return list(map(_Axis, layer.kernel_size, layer.strides, layer.dilation_rate))


def _padded(layer: keras.Layer, inputs: tf.Tensor) -> tf.Tensor:
    def padding(length: Any, axis: _Axis) -> list[Any]:
        if layer.padding == "causal":
            return [axis.span - 1, 0]
        extra = axis.span - 1 - (length - 1) % axis.stride
        extra = max(extra, 0) if isinstance(extra, int) else tf.maximum(extra, 0)
        return [extra // 2, extra - extra // 2]

    if layer.padding == "valid" or max(layer.kernel_size) == 1:
        return inputs
    lengths = keras.ops.shape(inputs)[1:-1]
    return tf.pad(inputs, [[0, 0], *map(padding, lengths, _axes(layer)), [0, 0]])
