"""The taps of normalization layers, which end in `scale * normalized + offset`."""

import math
from collections.abc import Collection
from typing import Any

import keras
import tensorflow as tf

from .row_matrices import Formed, RowMatrices
from .tap import Call, Matrix, Tap


class NormalizationTap(Tap):
    """Runs the layer with a scale of one and no offset, and applies its own afterwards."""

    scale_name, offset_name = "gamma", "beta"

    def __init__(self, layer: keras.Layer, wanted: Collection[int]) -> None:
        super().__init__(layer, wanted)
        self._scale = getattr(layer, self.scale_name, None)
        self._offset = getattr(layer, self.offset_name, None)
        self.parts = [
            Matrix([weight], math.prod(weight.shape), has_factors=False)
            for weight in (self._scale, self._offset)
            if weight is not None and id(weight) in wanted
        ]

    def axes(self, rank: int) -> list[int]:
        """The axes of the output along which the weights vary."""
        return [axis % rank for axis in keras.tree.flatten(self.layer.axis)]

    def call(self, *args: Any, **kwargs: Any) -> Call:
        fills = (self.scale_name, self._scale, tf.ones), (self.offset_name, self._offset, tf.zeros)
        neutral = {name: fill(w.shape, w.dtype) for name, w, fill in fills if w is not None}
        output = normalized = self._call_with(neutral, *args, **kwargs)
        axes = self.axes(output.shape.rank)
        shape = [size if axis in axes else 1 for axis, size in enumerate(output.shape)]
        if self._scale is not None:
            output *= tf.reshape(tf.cast(self._scale, output.dtype), shape)
        if self._offset is not None:
            output += tf.reshape(tf.cast(self._offset, output.dtype), shape)
        return Call(normalized, output)

    def finish(self, output: tf.Tensor) -> tf.Tensor:
        return output

    def call_gradients(self, seen: tf.Tensor, backward: tf.Tensor) -> dict[Matrix, RowMatrices]:
        rank = backward.shape.rank
        positions = [axis for axis in range(1, rank) if axis not in self.axes(rank)]

        def summed(part: Matrix) -> Formed:
            values = backward * seen if part.weights[0] is self._scale else backward
            return Formed(tf.reshape(tf.reduce_sum(values, positions), [-1, 1, part.units]))

        return {part: summed(part) for part in self.parts}


class RMSNormalizationTap(NormalizationTap):
    scale_name = "scale"

    def axes(self, rank: int) -> list[int]:
        # Keras broadcasts this scale over the last axes, whichever ones it normalizes.
        return list(range(rank - len(self.layer.scale.shape), rank))
