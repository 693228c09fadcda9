"""The whole matrix, for small networks."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse

from ...aliases import Key, Shape
from ..gradients import ExampleGradients
from .block import Arrays, Block, Vectors, count_parameters, eigen, taken

MAX_PARAMETERS = 16_384  # 1 GiB, and `consolidate` holds about three copies
_MOST_EXACT = 1024  # beyond this size, finding every eigenvector would outlast the training
_LEADING = 256


class Full(Block):
    """`F = Σ g gᵀ`, over the per-example gradients `g`."""

    kind = "full"

    @classmethod
    def zeros(cls, shapes: dict[Key, Shape]) -> Self:
        size = count_parameters(shapes)
        if size > MAX_PARAMETERS:
            raise ValueError(
                f'structure="full" is too large for this network: {size:,} trainable parameters '
                f"need {4 * size**2 / 2**30:,.1f} GiB of memory, and the limit is "
                f'{MAX_PARAMETERS:,} parameters. Use structure="kronecker" or "diagonal".'
            )
        return cls(shapes, {"matrix": np.zeros((size, size), np.float32)})

    def measure(self, gradients: ExampleGradients, weights: Sequence[keras.Variable]) -> Arrays:
        flat = gradients.flat(weights)
        return {"matrix": tf.matmul(flat, flat, transpose_a=True)}

    def times(self, vectors: Vectors, damping: float) -> Vectors:
        return self.split(tf.matmul(self.arrays["matrix"], self.joined(vectors)))

    def spectrum(self, damping: float) -> Arrays:
        """Of a large matrix, the leading directions. The least of them bounds all the others."""
        matrix = self.arrays["matrix"]
        if self.size <= _MOST_EXACT:
            values, vectors = eigen(matrix)
        else:  # subspace iteration, with spare directions for accuracy
            basis = np.random.default_rng(0).standard_normal((self.size, 2 * _LEADING), np.float32)
            for _ in range(2):
                basis = np.linalg.qr(matrix @ basis)[0]
            values, vectors = eigen(basis.T @ matrix @ basis)
            values, vectors = values[-_LEADING:], basis @ vectors[:, -_LEADING:]
        return {"values": values[:, None], "vectors": vectors}

    def softened(self, spectrum: Arrays, vectors: Vectors, step: Any) -> Vectors:
        vector, basis = self.joined(vectors), spectrum["vectors"]
        factors = 1 / (1 + step * spectrum["values"])
        along = tf.matmul(basis, vector, transpose_a=True)
        if self.size <= _MOST_EXACT:
            return self.split(tf.matmul(basis, factors * along))
        return self.split(factors[0] * vector + tf.matmul(basis, (factors - factors[0]) * along))

    def diagonal(self) -> np.ndarray:
        return np.diagonal(self.arrays["matrix"])

    def floats_per_example(self) -> int:
        return 2 * self.size

    def _taken(self, shapes: dict[Key, Shape], index: np.ndarray) -> Arrays:
        return {"matrix": taken(self.arrays["matrix"], index)}

    def _mapped(self, matrix: sparse.csr_array) -> Arrays:
        return {"matrix": matrix @ (matrix @ self.arrays["matrix"]).T}
