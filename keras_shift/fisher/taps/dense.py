"""The tap of `Dense`."""

import tensorflow as tf

from .kernel import KernelTap
from .row_matrices import OuterProducts, RowMatrices, by_position


class DenseTap(KernelTap):
    def kernel_gradients(self, seen: tf.Tensor, backward: tf.Tensor) -> RowMatrices:
        fan_in, units = self.kernel.shape
        return OuterProducts(by_position(seen, fan_in), by_position(backward, units))
