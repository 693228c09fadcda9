"""Two small matrices for a layer whose weights form a matrix."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse

from ...aliases import Key, Shape
from ..gradients import ExampleGradients
from .block import Arrays, Block, Vectors, count_parameters, eigen, taken

MAX_SIDE = 4097
MAX_FLOATS = 2**25


class Kronecker(Block):
    """`F ≈ (Σ M Mᵀ) ⊗ (Σ Mᵀ M) / Σ ‖M‖²`.

    `M` is one example's gradient for a layer's kernel and bias, as a `(fan-in, units)` matrix.
    The factors are the two partial traces of the layer's block of the Fisher, so the block is exact
    whenever it is a Kronecker product: for one output direction of one example, or for least
    squares. For a Dense layer they are the input and output-gradient factors of Martens and Grosse
    (2015), with each example weighted by the squared norm of its other vector.

    `damping` moves that share of the output factor onto a multiple of the identity with the same
    trace. The exact diagonal is kept too, in `squares`.
    """

    kind = "kronecker"

    @classmethod
    def zeros(cls, shapes: dict[Key, Shape], units: int) -> Self:
        fan_in = count_parameters(shapes) // units
        sides = {"inputs": (fan_in, fan_in), "outputs": (units, units), "squares": (fan_in, units)}
        return cls(shapes, {name: np.zeros(side, np.float32) for name, side in sides.items()})

    @property
    def units(self) -> int:
        return self.arrays["outputs"].shape[0]

    def measure(self, gradients: ExampleGradients, weights: Sequence[keras.Variable]) -> Arrays:
        inputs, outputs = gradients.factors(weights)
        squares = dict(zip(self.shapes, gradients.squares(weights), strict=True))
        return {"inputs": inputs, "outputs": outputs, "squares": self.joined(squares, self.units)}

    def times(self, vectors: Vectors, damping: float) -> Vectors:
        left = tf.matmul(self.arrays["inputs"], self.joined(vectors, self.units))
        return self.split(tf.matmul(left, self._damped_outputs(damping)), self.units)

    def _damped_outputs(self, damping: float) -> tf.Tensor:
        """Its trace is 1, so that multiplying by both factors cannot overflow."""
        outputs = tf.convert_to_tensor(self.arrays["outputs"])
        diagonal = tf.linalg.diag_part(outputs)
        scale = tf.math.divide_no_nan(1.0 - damping, tf.reduce_sum(diagonal))
        return tf.linalg.set_diag(outputs * scale, diagonal * scale + damping / self.units)

    def spectrum(self, damping: float) -> Arrays:
        input_values, inputs = eigen(self.arrays["inputs"])
        output_values, outputs = eigen(self._damped_outputs(damping).numpy())
        values = np.outer(input_values, output_values)
        return {"values": values, "inputs": inputs, "outputs": outputs}

    def softened(self, spectrum: Arrays, vectors: Vectors, step: Any) -> Vectors:
        inputs, outputs = spectrum["inputs"], spectrum["outputs"]
        matrix = tf.matmul(inputs, self.joined(vectors, self.units), transpose_a=True)
        matrix = tf.matmul(matrix, outputs) / (1 + step * spectrum["values"])
        matrix = tf.matmul(tf.matmul(inputs, matrix), outputs, transpose_b=True)
        return self.split(matrix, self.units)

    def diagonal(self) -> np.ndarray:
        return np.ravel(self.arrays["squares"])

    def _taken(self, shapes: dict[Key, Shape], index: np.ndarray) -> Arrays:
        # Only a last axis can change its length, and it is then the axis of the units.
        key = next(iter(shapes))
        index = index.reshape(-1, self.units + shapes[key][-1] - self.shapes[key][-1])
        rows = (index // self.units).max(axis=1)
        columns = np.where(index < 0, -1, index % self.units).max(axis=0)
        return {
            "inputs": taken(self.arrays["inputs"], rows),
            "outputs": taken(self.arrays["outputs"], columns),
            "squares": taken(self.diagonal(), index.ravel()).reshape(index.shape),
        }

    def _mapped(self, matrix: sparse.csr_array) -> Arrays:
        rows, before = matrix[:: self.units, :: self.units], self.arrays["inputs"]
        return {
            "inputs": rows @ (rows @ before).T,
            "outputs": self.arrays["outputs"],
            "squares": rows.power(2) @ self.arrays["squares"],
        }
