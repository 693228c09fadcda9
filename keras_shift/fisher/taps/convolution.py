"""The taps of convolutions: plain, grouped, depthwise and separable."""

import math
from collections.abc import Collection

import keras
import tensorflow as tf

from ..patches import patches, shifted_copies
from .kernel import KernelTap
from .row_matrices import Formed, OuterProducts, RowMatrices, by_position, summed_over_positions
from .tap import Call, Matrix, Tap

_FEW_CHANNELS = 4


class ConvolutionTap(KernelTap):
    """A convolution is a Dense layer on the patches of its input, or one for each group."""

    def groups(self) -> int:
        return self.layer.groups

    def call(self, inputs: tf.Tensor) -> Call:
        layer, pixels = self.layer, _channels_last(self.layer, inputs)
        seen = pixels if self.groups() > 1 else patches(layer, pixels)
        if self.groups() > 1 or pixels.shape[-1] > _FEW_CHANNELS or pixels is not inputs:
            return Call(seen, super().call(inputs).output)
        # TensorFlow's own convolution is five times slower on an image's few channels.
        kernel = tf.reshape(tf.cast(layer.kernel, seen.dtype), [-1, self.units()])
        output = tf.tensordot(seen, kernel, 1)
        if layer.bias is not None:
            output = tf.nn.bias_add(output, tf.cast(layer.bias, output.dtype))
        return Call(seen, output)

    def call_gradients(self, seen: tf.Tensor, backward: tf.Tensor) -> dict[Matrix, RowMatrices]:
        return super().call_gradients(seen, _channels_last(self.layer, backward))

    def kernel_gradients(self, seen: tf.Tensor, backward: tf.Tensor) -> RowMatrices:
        if self.groups() > 1:
            return _by_group(self.layer, seen, backward, self.groups())
        return OuterProducts(by_position(seen, seen.shape[-1]), by_position(backward, self.units()))


class DepthwiseTap(ConvolutionTap):
    """Each channel is a group of its own, so the fan-in is the kernel's window."""

    def groups(self) -> int:
        return self.kernel.shape[-2]

    def units(self) -> int:
        return math.prod(self.kernel.shape[-2:])


class SeparableTap(Tap):
    """A depthwise convolution, and then a Dense layer at each position."""

    def __init__(self, layer: keras.Layer, wanted: Collection[int]) -> None:
        super().__init__(layer, wanted)
        channels, filters = layer.pointwise_kernel.shape[-2:]
        pointwise = [w for w in (layer.pointwise_kernel, layer.bias) if w is not None]
        self._depthwise = Matrix([layer.depthwise_kernel], channels)
        self._pointwise = Matrix(pointwise, filters)
        self.parts = [
            part
            for part in (self._depthwise, self._pointwise)
            if all(id(weight) in wanted for weight in part.weights)
        ]

    def call_gradients(self, seen: tf.Tensor, backward: tf.Tensor) -> dict[Matrix, RowMatrices]:
        layer, channels, filters = self.layer, self._depthwise.units, self._pointwise.units
        seen = _channels_last(layer, seen)
        backward = by_position(_channels_last(layer, backward), filters)
        # The layer does both steps in one operation, so what lies between them is made again.
        between = keras.ops.depthwise_conv(
            seen,
            tf.cast(layer.depthwise_kernel, seen.dtype),
            layer.strides,
            layer.padding,
            "channels_last",
            layer.dilation_rate,
        )
        mixing = tf.reshape(tf.cast(layer.pointwise_kernel, seen.dtype), [channels, filters])
        passed_back = tf.matmul(backward, mixing, transpose_b=True)
        pointwise: RowMatrices = OuterProducts(by_position(between, channels), backward)
        if layer.bias is not None:
            pointwise = pointwise.with_bias(summed_over_positions(backward, filters))
        depthwise = _by_group(layer, seen, passed_back, groups=seen.shape[-1])
        return {self._depthwise: depthwise, self._pointwise: pointwise}

    def floats_per_example(self, call: Call) -> int:
        formed = sum(math.prod(weight.shape) for weight in self.weights)
        return 2 * super().floats_per_example(call) + formed


def _by_group(layer: keras.Layer, seen: tf.Tensor, backward: tf.Tensor, groups: int) -> Formed:
    """The gradient of a kernel whose filters each see one group of the channels."""
    channels, filters = seen.shape[-1], backward.shape[-1]

    def grouped(tensor: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tensor, [tf.shape(tensor)[0], -1, groups, tensor.shape[-1] // groups])

    def at_one_place(inputs: tf.Tensor) -> tf.Tensor:
        if channels == filters == groups:  # products of 1 × 1 matrices are far faster like this
            return summed_over_positions(grouped(inputs) * grouped(backward), filters)
        products = tf.einsum("rpgc,rpgf->rcgf", grouped(inputs), grouped(backward))
        return tf.reshape(products, [-1, channels // groups, filters])

    return Formed(tf.concat([at_one_place(inputs) for inputs in shifted_copies(layer, seen)], 1))


def _channels_last(layer: keras.Layer, tensor: tf.Tensor) -> tf.Tensor:
    return keras.ops.moveaxis(tensor, 1, -1) if layer.data_format == "channels_first" else tensor
