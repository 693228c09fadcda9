"""The whole matrix, for small networks."""

import math
from collections.abc import Sequence

import keras
import tensorflow as tf

from .gradients import ExampleGradients
from .structure import AddState, Structure, count_parameters

MAX_PARAMETERS = 16_384  # 1 GiB, and `consolidate` holds about three copies


class Full(Structure):
    """`F = Σ g gᵀ`, over the per-example gradients `g`."""

    def __init__(
        self, network: keras.Layer, weights: Sequence[keras.Variable], add_state: AddState
    ) -> None:
        super().__init__(network, weights, add_state)
        self._size = count_parameters(weights)
        self.sums = [add_state("fisher", (self._size, self._size))]

    @classmethod
    def check_size(cls, weights: Sequence[keras.Variable]) -> None:
        size = count_parameters(weights)
        if size > MAX_PARAMETERS:
            raise ValueError(
                f'structure="full" is too large for this network: {size:,} trainable parameters '
                f"need {4 * size**2 / 2**30:,.1f} GiB of memory, and the limit is "
                f'{MAX_PARAMETERS:,} parameters. Use structure="kronecker" or "diagonal".'
            )

    def measure(self, gradients: ExampleGradients) -> list[tf.Tensor]:
        flat = gradients.flat()
        return [tf.matmul(flat, flat, transpose_a=True)]

    def times(self, vectors: list[tf.Tensor], damping: float) -> list[tf.Tensor]:
        flat = tf.concat([tf.reshape(vector, [-1]) for vector in vectors], 0)
        return self._per_weight(tf.linalg.matvec(self.sums[0].value, flat))

    def diagonal(self) -> list[tf.Tensor]:
        return self._per_weight(tf.linalg.diag_part(self.sums[0].value))

    def floats_per_example(self) -> int:
        return 2 * self._size

    def _per_weight(self, flat: tf.Tensor) -> list[tf.Tensor]:
        parts = tf.split(flat, [math.prod(weight.shape) for weight in self.weights])
        return [tf.reshape(part, w.shape) for part, w in zip(parts, self.weights, strict=True)]
