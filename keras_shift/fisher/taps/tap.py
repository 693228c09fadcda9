"""What every tap provides."""

import functools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from .row_matrices import RowMatrices


class Call(NamedTuple):
    """One use of a layer: what it saw, and its output before any activation."""

    seen: tf.Tensor
    output: tf.Tensor


@dataclass(eq=False)
class Matrix:
    """Weights that, each reshaped to `(-1, units)` and stacked, form one matrix."""

    weights: list[keras.Variable]
    units: int
    has_factors: bool = True
    """Whether Kronecker factors suit it."""

    @property
    def fan_in(self) -> int:
        return sum(self._heights)

    @property
    def _heights(self) -> list[int]:
        return [math.prod(weight.shape) // self.units for weight in self.weights]

    def unstacked(self, matrix: tf.Tensor) -> list[tf.Tensor]:
        """One tensor per weight, with a leading axis of rows if `matrix` has one."""
        leading = [-1] * (matrix.shape.rank - 2)
        parts = zip(tf.split(matrix, self._heights, axis=-2), self.weights, strict=True)
        return [tf.reshape(part, [*leading, *weight.shape]) for part, weight in parts]


class Tap:
    """Stands in for `layer.call`, and turns what it records into each example's gradients.

    Args:
        layer: A built layer.
        wanted: The `id` of each weight that needs gradients.

    Attributes:
        parts: The layer's wanted weights, each in one matrix.
    """

    sees_ids = False
    """Whether the inputs are places in a table, and not numbers to compute with."""

    def __init__(self, layer: keras.Layer, wanted: Collection[int]) -> None:
        self.layer = layer
        self.parts: list[Matrix] = []

    @property
    def weights(self) -> list[keras.Variable]:
        return [weight for part in self.parts for weight in part.weights]

    @property
    def matrices(self) -> list[Matrix]:
        """The parts that get Kronecker factors."""
        return [part for part in self.parts if part.has_factors]

    def call(self, inputs: tf.Tensor, *args: Any, **kwargs: Any) -> Call:
        return Call(inputs, self._call_with({"activation": None}, inputs, *args, **kwargs))

    def finish(self, output: tf.Tensor) -> tf.Tensor:
        """The layer's result, from `Call.output`."""
        activation = getattr(self.layer, "activation", None)
        return output if activation is None else activation(output)

    def gradients(
        self, calls: Sequence[Call], backward: Sequence[tf.Tensor]
    ) -> dict[Matrix, RowMatrices]:
        """Each example's gradient for each part. `backward` is that of each call's output."""

        def widened(tensor: tf.Tensor) -> tf.Tensor:
            return tf.cast(tensor, self.weights[0].dtype)

        per_call = [
            self.call_gradients(
                call.seen if self.sees_ids else widened(call.seen),
                widened(tf.convert_to_tensor(gradient)),
            )
            for call, gradient in zip(calls, backward, strict=True)
        ]
        return {
            part: functools.reduce(lambda a, b: a.plus(b), (each[part] for each in per_call))
            for part in self.parts
        }

    def call_gradients(self, seen: tf.Tensor, backward: tf.Tensor) -> dict[Matrix, RowMatrices]:
        """What one call adds to `gradients`."""
        raise NotImplementedError

    def floats_per_example(self, call: Call) -> int:
        """Roughly the memory that `call_gradients` needs for each row."""
        return 2 * row_size(call.seen) + 2 * row_size(call.output)

    def _call_with(self, changes: dict[str, Any], *args: Any, **kwargs: Any) -> tf.Tensor:
        """The layer's own `call`, on a stand-in with other attributes. The layer is not touched."""
        twin = object.__new__(type(self.layer))
        vars(twin).update(vars(self.layer), **changes)
        return type(twin).call(twin, *args, **kwargs)


def row_size(tensor: tf.Tensor) -> int:
    """The values in one row, with a guess for axes of varying length."""
    return math.prod(size or 128 for size in tensor.shape[1:])
