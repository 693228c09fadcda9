"""A convolution's input, unfolded so that the convolution is a matrix product."""

import math

import keras
import tensorflow as tf


def patches(layer: keras.Layer, inputs: tf.Tensor) -> tf.Tensor:
    """What the kernel covers at each output position: `(rows, positions, kernel entries)`.

    Args:
        layer: A Conv1D, Conv2D or Conv3D.
        inputs: Its input, with the channels last.
    """
    if math.prod(layer.kernel_size) * math.prod(layer.strides) > 1:
        inputs = _gathered(layer, inputs)
    entries = math.prod(layer.kernel.shape[:-1])
    return tf.reshape(inputs, [tf.shape(inputs)[0], -1, entries])


def _gathered(layer: keras.Layer, inputs: tf.Tensor) -> tf.Tensor:
    shape = tf.shape(inputs)
    paddings = []
    starts, offsets = tf.zeros([1], tf.int32), tf.zeros([1], tf.int32)  # into the flattened pixels
    geometry = zip(layer.kernel_size, layer.strides, layer.dilation_rate, strict=True)
    for axis, (size, stride, dilation) in enumerate(geometry, 1):
        length, span = inputs.shape[axis] or shape[axis], (size - 1) * dilation + 1
        if layer.padding == "causal":
            paddings.append([span - 1, 0])
        elif layer.padding == "same":
            extra = tf.maximum((length - 1) // stride * stride + span - length, 0)
            paddings.append([extra // 2, extra - extra // 2])
        else:
            paddings.append([0, 0])
        length += sum(paddings[-1])
        starts = tf.reshape(starts[:, None] * length + tf.range(0, length - span + 1, stride), [-1])
        offsets = tf.reshape(offsets[:, None] * length + tf.range(0, span, dilation), [-1])
    if layer.padding != "valid":
        inputs = tf.pad(inputs, [[0, 0], *paddings, [0, 0]])
    pixels = tf.reshape(inputs, [shape[0], -1, inputs.shape[-1]])
    return tf.gather(pixels, starts[:, None] + offsets, axis=1)
