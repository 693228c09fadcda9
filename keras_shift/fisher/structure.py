"""What every way of storing the Fisher provides."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from .gradients import ExampleGradients
from .plan import Plan

AddState = Callable[[str, tuple[int, ...]], keras.Variable]


class Structure(ABC):
    """An approximation of `Σ nᵢ Fᵢ`, the sum of the per-example Fisher over all examples seen.

    Its state is `sums`, float32 variables that are each a plain sum over examples. So fragments,
    batches and replicas all combine by addition, and `decay` is a multiplication.

    Args:
        network: The network that owns `weights`.
        weights: The weights that the Fisher covers.
        add_state: Creates a zero variable from a name and a shape. The order of the calls is part
            of the saved format.
    """

    sums: list[keras.Variable]

    def __init__(
        self, network: keras.Layer, weights: Sequence[keras.Variable], add_state: AddState
    ) -> None:
        self.weights = list(weights)

    @abstractmethod
    def measure(self, gradients: ExampleGradients) -> list[tf.Tensor]:
        """What a batch adds to each of `sums`."""

    @abstractmethod
    def times(self, vectors: list[tf.Tensor], damping: float) -> list[tf.Tensor]:
        """The matrix times a vector, both given as one tensor per weight."""

    @abstractmethod
    def diagonal(self) -> list[tf.Tensor]:
        """The exact diagonal, one tensor per weight."""

    @classmethod  # noqa: B027
    def check_size(cls, weights: Sequence[keras.Variable]) -> None:
        """Refuse weights whose state would not fit in memory."""

    def follow(self, plan: Callable[[], Plan]) -> None:  # noqa: B027
        """Learn which layers give per-example gradients, before `times` or `measure` is traced."""

    def floats_per_example(self) -> int:
        """The memory that `measure` needs for each row, beyond the taps'."""
        return 0


def count_parameters(weights: Sequence[keras.Variable]) -> int:
    return sum(math.prod(weight.shape) for weight in weights)
