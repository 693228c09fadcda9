"""The tap of `EinsumDense`, and so of the attention layers that are made of it."""

import math
import re
import string
from functools import cached_property

import tensorflow as tf

from .kernel import KernelTap
from .row_matrices import Formed, OuterProducts, RowMatrices, by_position


class EinsumTap(KernelTap):
    """Most equations are a Dense layer whose fan-in and units each span several axes.

    For any other, such as one with a kernel for each time step, the gradient is itself an einsum.
    """

    @cached_property
    def _axes(self) -> list[str]:
        """The letters of the input, the kernel and the output."""
        return re.split(",|->", self.layer.equation.replace(" ", ""))

    @cached_property
    def _unit_axes(self) -> str:
        """The kernel's letters for the units, if the layer is like Dense. Otherwise none."""
        inputs, kernel, outputs = self._axes
        units = "".join(axis for axis in kernel if axis in outputs)
        return units if kernel.endswith(units) and not set(units) & set(inputs) else ""

    def units(self) -> int:
        return math.prod(self.kernel.shape[-max(len(self._unit_axes), 1) :])

    def has_bias_per_unit(self) -> bool:
        return self._bias_axes() == self._unit_axes

    def kernel_gradients(self, seen: tf.Tensor, backward: tf.Tensor) -> RowMatrices:
        inputs, outputs = self._spelled_out(backward)
        kernel, units = self._axes[1], self.units()
        if not self._unit_axes:
            whole = tf.einsum(f"{inputs},{outputs}->{outputs[0]}{kernel}", seen, backward)
            return Formed(tf.reshape(whole, [-1, self._size // units, units]))
        positions = "".join(axis for axis in outputs if axis not in kernel)
        seen = _arranged(seen, inputs, positions + kernel.removesuffix(self._unit_axes))
        backward = _arranged(backward, outputs, positions + self._unit_axes)
        return OuterProducts(by_position(seen, self._size // units), by_position(backward, units))

    def bias_gradients(self, backward: tf.Tensor) -> tf.Tensor:
        _, outputs = self._spelled_out(backward)
        summed = _arranged(backward, outputs, outputs[0] + self._bias_axes())
        return tf.reshape(summed, [-1, 1, math.prod(self.layer.bias.shape)])

    @property
    def _size(self) -> int:
        return math.prod(self.kernel.shape)

    def _bias_axes(self) -> str:
        return "".join(axis for axis in self._axes[2] if axis in self.layer.bias_axes)

    def _spelled_out(self, output: tf.Tensor) -> tuple[str, str]:
        """The letters of the input and of the output, with unused letters in place of `...`."""
        inputs, _, outputs = self._axes
        unused = "".join(each for each in string.ascii_letters if each not in self.layer.equation)
        elided = unused[: output.shape.rank - len(outputs.replace("...", ""))]
        return inputs.replace("...", elided), outputs.replace("...", elided)


def _arranged(tensor: tf.Tensor, axes: str, wanted: str) -> tf.Tensor:
    """`tensor` with its axes in the `wanted` order, and summed over the others."""
    return tensor if axes == wanted else tf.einsum(f"{axes}->{wanted}", tensor)
