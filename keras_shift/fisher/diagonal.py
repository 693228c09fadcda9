"""One number per weight, as in C³ and EWC."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from .gradients import ExampleGradients
from .structure import AddState, Structure


class Diagonal(Structure):
    """`F ≈ diag(Σ g²)`, over the per-example gradients `g`."""

    def __init__(
        self, network: keras.Layer, weights: Sequence[keras.Variable], add_state: AddState
    ) -> None:
        super().__init__(network, weights, add_state)
        self._squares = [add_state(f"diagonal_{i}", tuple(w.shape)) for i, w in enumerate(weights)]
        self.sums = list(self._squares)

    def measure(self, gradients: ExampleGradients) -> list[tf.Tensor]:
        return gradients.squares()

    def times(self, vectors: list[tf.Tensor], damping: float) -> list[tf.Tensor]:
        return [entries * v for entries, v in zip(self.diagonal(), vectors, strict=True)]

    def diagonal(self) -> list[tf.Tensor]:
        return [tf.convert_to_tensor(squares) for squares in self._squares]
