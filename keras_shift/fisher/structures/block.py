"""What every way of storing a part of the Fisher provides."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse

from ...aliases import Key, Shape
from ..gradients import ExampleGradients

Vectors = dict[Key, Any]
"""One tensor or array for each weight, in the weight's shape."""

Arrays = dict[str, Any]


@dataclass(frozen=True)
class Block(ABC):
    """An approximation of `Σ nᵢ Fᵢ`, the Fisher summed over examples, for some of the weights.

    Attributes:
        shapes: The weights that it covers, in order.
        arrays: Each is a plain float32 sum over examples. So fragments, batches and replicas all
            combine by addition, and decay is a multiplication. They may be held in variables.
    """

    shapes: dict[Key, Shape]
    arrays: Arrays

    kind: ClassVar[str]

    @abstractmethod
    def measure(self, gradients: ExampleGradients, weights: Sequence[keras.Variable]) -> Arrays:
        """What a batch adds to each of `arrays`. `weights` are the variables behind `shapes`."""

    @abstractmethod
    def times(self, vectors: Vectors, damping: float) -> Vectors:
        """`F v`."""

    @abstractmethod
    def spectrum(self, damping: float) -> Arrays:
        """The eigenvalues and eigenvectors that `softened` needs."""

    @abstractmethod
    def softened(self, spectrum: Arrays, vectors: Vectors, step: Any) -> Vectors:
        """`(I + step · F)⁻¹ v`."""

    @abstractmethod
    def diagonal(self) -> np.ndarray:
        """The exact diagonal, for the weights flattened and joined."""

    @abstractmethod
    def _taken(self, shapes: dict[Key, Shape], index: np.ndarray) -> Arrays:
        """The arrays for `shapes`, whose i-th parameter is our `index[i]`-th, or new at −1."""

    @abstractmethod
    def _mapped(self, matrix: sparse.csr_array) -> Arrays:
        """The arrays if every example's flat gradient were multiplied by `matrix`."""

    def floats_per_example(self) -> int:
        """The memory that `measure` needs for each row, beyond the taps'."""
        return 0

    @property
    def name(self) -> str:
        return f"{self.kind} {next(iter(self.shapes))}"

    @property
    def size(self) -> int:
        return count_parameters(self.shapes)

    def map(self, function: Callable[[Any], Any]) -> Self:
        return replace(self, arrays={name: function(a) for name, a in self.arrays.items()})

    def __add__(self, other: Self) -> Self:
        return replace(self, arrays={k: a + other.arrays[k] for k, a in self.arrays.items()})

    def __mul__(self, factor: float) -> Self:
        return self.map(lambda array: array * np.float32(factor))

    def resized(self, sources: Mapping[Key, np.ndarray]) -> Self:
        """The block for other weights, with no curvature where they are new.

        Args:
            sources: For each weight of the result, an array of its shape. An entry is a position
                in the flattened weight of the same key here, or −1 for a new entry.
        """
        sizes = [math.prod(shape) for shape in self.shapes.values()]
        starts = dict(zip(self.shapes, np.cumsum([0, *sizes]), strict=False))
        index = [np.where(s < 0, -1, s + starts.get(key, 0)).ravel() for key, s in sources.items()]
        shapes = {key: source.shape for key, source in sources.items()}
        return replace(self, shapes=shapes, arrays=self._taken(shapes, np.concatenate(index)))

    def with_inputs(self, kernel: Key, bias: Key | None, change: sparse.csr_array) -> Self:
        """The block of a Dense layer whose inputs, and then a 1, are multiplied by `change`."""
        if kernel not in self.shapes:
            return self
        units = self.shapes[kernel][-1]
        shapes = self.shapes | {kernel: (change.shape[0] - 1, units)}
        parts = {
            (key, key): sparse.eye_array(math.prod(shape)) for key, shape in self.shapes.items()
        }
        parts[kernel, kernel] = sparse.kron(change[:-1, :-1], sparse.eye_array(units))
        if bias is not None:
            parts[kernel, bias] = sparse.kron(change[:-1, -1:], sparse.eye_array(units))
        matrix = sparse.block_array([[parts.get((a, b)) for b in shapes] for a in shapes])
        return replace(
            self, shapes=shapes, arrays=self._mapped(sparse.csr_array(matrix, dtype="f"))
        )

    def over(self, shapes: Mapping[Key, Shape]) -> Self:
        """The block for a subset or a superset of its weights."""
        if list(shapes) == list(self.shapes):
            return self
        return self.resized(
            {k: unmoved(s) if k in self.shapes else np.full(s, -1) for k, s in shapes.items()}
        )

    def joined(self, vectors: Vectors, columns: int = 1) -> tf.Tensor:
        """The vectors for this block's weights, stacked into one matrix."""
        return tf.concat([tf.reshape(vectors[key], [-1, columns]) for key in self.shapes], 0)

    def split(self, matrix: Any, columns: int = 1) -> Vectors:
        """Undo `joined`."""
        parts = tf.split(matrix, [math.prod(shape) // columns for shape in self.shapes.values()])
        return {k: tf.reshape(p, s) for (k, s), p in zip(self.shapes.items(), parts, strict=True)}


def count_parameters(shapes: Mapping[Key, Shape]) -> int:
    return sum(math.prod(shape) for shape in shapes.values())


def unmoved(shape: Shape) -> np.ndarray:
    """The source, for `Block.resized`, of a weight that stays as it is."""
    return np.arange(math.prod(shape)).reshape(shape)


def taken(array: np.ndarray, index: np.ndarray) -> np.ndarray:
    """`array` at `index` along each of its axes, and 0 where the index is −1."""
    return np.pad(array, (0, 1))[np.ix_(*[index] * array.ndim)]


def eigen(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues, which rounding must not make negative, and eigenvectors of a curvature."""
    if not matrix.any():
        return np.zeros(len(matrix), np.float32), np.eye(len(matrix), dtype=np.float32)
    values, vectors = np.linalg.eigh(matrix)
    return np.maximum(values, 0), vectors
