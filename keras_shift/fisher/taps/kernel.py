"""What layers that are linear in one kernel share: a bias, and a LoRA adapter."""

import math
from collections.abc import Collection

import keras
import tensorflow as tf

from ...compat import internals
from .row_matrices import Formed, RowMatrices, summed_over_positions
from .tap import Call, Matrix, Tap, row_size


class KernelTap(Tap):
    """Derives every weight's gradient from the kernel's, which a subclass supplies.

    With LoRA, the kernel is `base + scale * down @ up`. The base has the kernel's own gradient, and
    the adapter's two matrices get theirs by the chain rule. A bias with one value for each unit
    becomes the last row of `up`'s matrix, or else of the base's.
    """

    kernel_name = "kernel"
    has_factors = True
    """Whether Kronecker factors suit a matrix with the kernel's fan-in."""

    def __init__(self, layer: keras.Layer, wanted: Collection[int]) -> None:
        super().__init__(layer, wanted)
        has_lora = getattr(layer, "lora_enabled", False)
        self._adapter = internals.adapters(layer)[0] if has_lora else None
        self.kernel = self._adapter.base if self._adapter else getattr(layer, self.kernel_name)
        units, width = self.units(), self.kernel.shape[-1]
        parts = {"base": Matrix([self.kernel], units, self.has_factors)}
        if self._adapter:
            _, down, up, _ = self._adapter
            parts["down"] = Matrix([down], units // width * down.shape[-1], self.has_factors)
            parts["up"] = Matrix([up], width)
        self._parts = {name: part for name, part in parts.items() if id(part.weights[0]) in wanted}

        self._bias_part = None
        bias = getattr(layer, "bias", None)
        if id(bias) in wanted:
            hosts = ("up", "base") if units == width else ("base",)
            present = [name for name in hosts if name in self._parts and self.has_bias_per_unit()]
            self._bias_part = present[0] if present else "bias"
            alone = Matrix([], math.prod(layer.bias.shape), has_factors=False)
            self._parts.setdefault(self._bias_part, alone).weights.append(bias)
        self.parts = list(self._parts.values())

    def units(self) -> int:
        """The width of the kernel as a matrix: the product of one or more of its last axes."""
        return self.kernel.shape[-1]

    def has_bias_per_unit(self) -> bool:
        return True

    def kernel_gradients(self, seen: tf.Tensor, backward: tf.Tensor) -> RowMatrices:
        raise NotImplementedError

    def bias_gradients(self, backward: tf.Tensor) -> tf.Tensor:
        """`(rows, 1, the bias's size)`."""
        return summed_over_positions(backward, self.units())

    def call_gradients(self, seen: tf.Tensor, backward: tf.Tensor) -> dict[Matrix, RowMatrices]:
        kernel = self.kernel_gradients(seen, backward)
        found = {"base": kernel}
        if self._adapter:
            _, down, up, scale = self._adapter
            found["down"] = kernel.for_down(scale * tf.cast(up, backward.dtype))
            found["up"] = kernel.for_up(scale * tf.cast(down, backward.dtype))
        if name := self._bias_part:
            bias = self.bias_gradients(backward)
            found[name] = found[name].with_bias(bias) if name in found else Formed(bias)
        return {part: found[name] for name, part in self._parts.items()}

    def floats_per_example(self, call: Call) -> int:
        is_rank_one = row_size(call.output) == self.units()
        formed = 0 if is_rank_one else sum(math.prod(weight.shape) for weight in self.weights)
        return super().floats_per_example(call) + formed
