"""One number per weight, as in C³ and EWC."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse

from ...aliases import Key, Shape
from ..gradients import ExampleGradients
from .block import Arrays, Block, Vectors, taken


class Diagonal(Block):
    """`F ≈ diag(Σ g²)` for one weight, over the per-example gradients `g`."""

    kind = "diagonal"

    @classmethod
    def zeros(cls, key: Key, shape: Shape) -> Self:
        return cls({key: shape}, {"squares": np.zeros(shape, np.float32)})

    def measure(self, gradients: ExampleGradients, weights: Sequence[keras.Variable]) -> Arrays:
        (squares,) = gradients.squares(weights)
        return {"squares": squares}

    def times(self, vectors: Vectors, damping: float) -> Vectors:
        return {key: tf.multiply(self.arrays["squares"], vectors[key]) for key in self.shapes}

    def spectrum(self, damping: float) -> Arrays:
        return {"values": self.arrays["squares"]}

    def softened(self, spectrum: Arrays, vectors: Vectors, step: Any) -> Vectors:
        return {key: vectors[key] / (1 + step * spectrum["values"]) for key in self.shapes}

    def diagonal(self) -> np.ndarray:
        return np.ravel(self.arrays["squares"])

    def _taken(self, shapes: dict[Key, Shape], index: np.ndarray) -> Arrays:
        (shape,) = shapes.values()
        return {"squares": taken(self.diagonal(), index).reshape(shape)}

    def _mapped(self, matrix: sparse.csr_array) -> Arrays:
        squares = matrix.power(2) @ self.diagonal()
        return {"squares": squares.reshape(-1, self.arrays["squares"].shape[-1])}
