"""The tap of `Embedding`."""

import math

import tensorflow as tf

from .kernel import KernelTap
from .row_matrices import Lookups, RowMatrices, by_position
from .tap import Call, row_size


class EmbeddingTap(KernelTap):
    kernel_name = "embeddings"
    has_factors = False  # one factor would have an entry for each pair of tokens
    sees_ids = True

    def call(self, inputs: tf.Tensor) -> Call:
        return Call(inputs, self._call_with({}, inputs))

    def kernel_gradients(self, seen: tf.Tensor, backward: tf.Tensor) -> RowMatrices:
        lines, units = self.kernel.shape
        ids = by_position(tf.cast(seen, tf.int32), 1)[..., 0]
        ids = tf.where(ids < 0, ids + lines, ids)  # Keras counts negative ids from the end
        return Lookups(ids, by_position(backward, units), lines)

    def floats_per_example(self, call: Call) -> int:
        return 4 * row_size(call.output) + sum(math.prod(m.weights[0].shape) for m in self.matrices)
