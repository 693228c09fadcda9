"""Per-example gradients from one ordinary backward pass.

A backward pass sums the weights' gradients over the batch, but not the gradients of the layers'
outputs. For common layers, a *tap* records the input and the output, from which each example's
gradient follows (Goodfellow 2015). Weights without a tap need one backward pass per example.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from ..compat import internals
from ..layers import AdaptiveNormalization
from .patches import patches

_LINEAR = (keras.layers.Dense, keras.layers.Conv1D, keras.layers.Conv2D, keras.layers.Conv3D)
_AFFINE = (
    keras.layers.BatchNormalization,
    keras.layers.LayerNormalization,
    keras.layers.GroupNormalization,
    AdaptiveNormalization,
)


class Call(NamedTuple):
    """One use of a layer. `output` is linear in the layer's weights, with coefficients `seen`."""

    seen: tf.Tensor
    output: tf.Tensor


class LayerGradients:
    """One layer's gradients for each example of a batch."""

    def __init__(self, per_weight: list[tf.Tensor]) -> None:
        self._per_weight = per_weight

    def per_example(self) -> list[tf.Tensor]:
        """For each of the tap's weights, `(rows, *shape)`."""
        return self._per_weight

    def squares(self) -> list[tf.Tensor]:
        """For each of the tap's weights, the squared gradients summed over the rows."""
        return [tf.reduce_sum(tf.square(gradients), 0) for gradients in self.per_example()]


class LinearGradients(LayerGradients):
    """Each example's gradient is `Σ inputsᵀ outputs` over the positions that share the weights.

    Attributes:
        inputs: `(rows, positions, fan-in)`, with a last column of ones if there is a bias.
        outputs: `(rows, positions, units)`, the gradient before the activation.
    """

    def __init__(self, tap: "LinearTap", inputs: tf.Tensor, outputs: tf.Tensor) -> None:
        self._tap, self.inputs, self.outputs = tap, inputs, outputs

    @property
    def is_rank_one(self) -> bool:
        return self.inputs.shape[1] == 1

    @cached_property
    def matrices(self) -> tf.Tensor:
        """`(rows, fan-in, units)`."""
        return tf.matmul(self.inputs, self.outputs, transpose_a=True)

    def per_example(self) -> list[tf.Tensor]:
        return self._tap.unstacked(self.matrices)

    def squares(self) -> list[tf.Tensor]:
        if self.is_rank_one:
            inputs, outputs = tf.square(self.inputs[:, 0]), tf.square(self.outputs[:, 0])
            return self._tap.unstacked(tf.matmul(inputs, outputs, transpose_a=True))
        return self._tap.unstacked(tf.reduce_sum(tf.square(self.matrices), 0))

    def factors(self) -> tuple[tf.Tensor, tf.Tensor]:
        if self.is_rank_one:  # M = a gᵀ, which need not be formed
            a, g = self.inputs, self.outputs
            left = a * tf.norm(g, axis=-1, keepdims=True)
            right = g * tf.norm(a, axis=-1, keepdims=True)
        else:
            left, right = tf.linalg.matrix_transpose(self.matrices), self.matrices
        return _gram(left), _gram(right)


def _gram(vectors: tf.Tensor) -> tf.Tensor:
    flat = tf.reshape(vectors, [-1, tf.shape(vectors)[-1]])
    return tf.matmul(flat, flat, transpose_a=True)


class Tap:
    """Stands in for `layer.call`, and turns what it records into gradients for `weights`."""

    def __init__(self, layer: keras.Layer, weights: list[keras.Variable]) -> None:
        self.layer, self.weights = layer, weights

    @property
    def matrices(self) -> list[Any]:
        return [self] if isinstance(self, LinearTap) else []

    def call(self, *args: Any, **kwargs: Any) -> Call:
        raise NotImplementedError

    def finish(self, output: tf.Tensor) -> tf.Tensor:
        """The layer's result, from `Call.output`."""
        return output

    def gradients(self, calls: list[Call], backward: list[tf.Tensor]) -> LayerGradients:
        """`backward` holds the gradient of each call's output."""
        raise NotImplementedError

    def floats_per_example(self, calls: list[Call]) -> int:
        """Roughly the memory that `gradients` needs for each row."""
        return sum(2 * _size(call.seen) + 2 * _size(call.output) for call in calls)

    def _call_with(self, changes: dict[str, Any], *args: Any, **kwargs: Any) -> tf.Tensor:
        """The layer's own `call`, on a stand-in with other attributes. The layer is not touched."""
        twin = object.__new__(type(self.layer))
        vars(twin).update(vars(self.layer), **changes)
        return type(twin).call(twin, *args, **kwargs)


class LinearTap(Tap):
    """A Dense or convolutional layer. Kernel and bias stack into one `(fan_in, units)` matrix."""

    @property
    def units(self) -> int:
        return self.weights[0].shape[-1]

    @property
    def fan_in(self) -> int:
        return sum(math.prod(weight.shape[:-1]) for weight in self.weights)

    def stacked(self, tensors: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.concat([tf.reshape(tensor, [-1, self.units]) for tensor in tensors], 0)

    def unstacked(self, matrix: tf.Tensor) -> list[tf.Tensor]:
        """Undo `stacked`, keeping a leading axis of rows if `matrix` has one."""
        leading = [-1] * (matrix.shape.rank - 2)
        sizes = [math.prod(weight.shape[:-1]) for weight in self.weights]
        parts = zip(tf.split(matrix, sizes, axis=-2), self.weights, strict=True)
        return [tf.reshape(part, [*leading, *weight.shape]) for part, weight in parts]

    def call(self, inputs: tf.Tensor, *args: Any, **kwargs: Any) -> Call:
        return Call(inputs, self._call_with({"activation": None}, inputs, *args, **kwargs))

    def finish(self, output: tf.Tensor) -> tf.Tensor:
        return output if self.layer.activation is None else self.layer.activation(output)

    def gradients(self, calls: list[Call], backward: list[tf.Tensor]) -> LinearGradients:
        inputs = tf.concat([self._unfolded(call.seen) for call in calls], 1)
        outputs = tf.concat([_by_position(self._channels_last(g)) for g in backward], 1)
        if len(self.weights) == 2:
            inputs = tf.concat([inputs, tf.ones_like(inputs[..., :1])], -1)
        return LinearGradients(
            self, *(tf.cast(t, self.weights[0].dtype) for t in (inputs, outputs))
        )

    def floats_per_example(self, calls: list[Call]) -> int:
        positions = sum(_size(call.output) for call in calls) // self.units
        unfolded = 0 if positions == 1 else (positions + self.units) * self.fan_in
        return super().floats_per_example(calls) + unfolded

    def _unfolded(self, inputs: tf.Tensor) -> tf.Tensor:
        if isinstance(self.layer, keras.layers.Dense):
            return _by_position(inputs)
        return patches(self.layer, self._channels_last(inputs))

    def _channels_last(self, tensor: tf.Tensor) -> tf.Tensor:
        first = getattr(self.layer, "data_format", None) == "channels_first"
        return keras.ops.moveaxis(tensor, 1, -1) if first else tensor


class AffineTap(Tap):
    """A normalization layer, which ends in `gamma * normalized + beta` along one axis."""

    def call(self, *args: Any, **kwargs: Any) -> Call:
        gamma, beta = self.layer.gamma, self.layer.beta
        neutral = {
            name: None if weight is None else fill(weight.shape, weight.dtype)
            for name, weight, fill in (("gamma", gamma, tf.ones), ("beta", beta, tf.zeros))
        }
        output = normalized = self._call_with(neutral, *args, **kwargs)
        shape = [1] * output.shape.rank
        shape[_channel_axis(self.layer)] = -1
        if gamma is not None:
            output *= tf.reshape(tf.cast(gamma, output.dtype), shape)
        if beta is not None:
            output += tf.reshape(tf.cast(beta, output.dtype), shape)
        return Call(normalized, output)

    def gradients(self, calls: list[Call], backward: list[tf.Tensor]) -> LayerGradients:
        def per_channel(values: tf.Tensor, dtype: str) -> tf.Tensor:
            axis = _channel_axis(self.layer) % values.shape.rank
            others = [i for i in range(1, values.shape.rank) if i != axis]
            return tf.reduce_sum(tf.cast(values, dtype), others)

        return LayerGradients(
            [
                sum(
                    per_channel(g * call.seen if weight is self.layer.gamma else g, weight.dtype)
                    for call, g in zip(calls, backward, strict=True)
                )
                for weight in self.weights
            ]
        )


def candidate_taps(network: keras.Layer, weights: Sequence[keras.Variable]) -> list[Tap]:
    """A tap for each layer that owns some of `weights` and, by its type alone, can have one."""
    wanted = {id(weight) for weight in weights}
    taps: list[Tap] = []
    for layer in internals.all_layers(network):
        if not layer.built:
            continue
        if _is_stock(layer, _LINEAR) and _is_plain(layer) and id(layer.kernel) in wanted:
            taps.append(
                LinearTap(layer, [w for w in (layer.kernel, layer.bias) if id(w) in wanted])
            )
        elif _is_stock(layer, _AFFINE):
            owned = [w for w in (layer.gamma, layer.beta) if id(w) in wanted]
            if owned and len(owned[0].shape) == 1 and not getattr(layer, "rms_scaling", False):
                taps.append(AffineTap(layer, owned))
    return taps


def _is_stock(layer: keras.Layer, kinds: tuple[type, ...]) -> bool:
    """Whether `layer` is one of `kinds`, or a subclass that computes in the same way."""
    return any(
        isinstance(layer, kind)
        and all(
            getattr(type(layer), name, None) is getattr(kind, name, None)
            for name in ("call", "convolution_op")
        )
        for kind in kinds
    )


def _is_plain(layer: keras.Layer) -> bool:
    return (
        getattr(layer, "groups", 1) == 1 and not layer.lora_enabled and not layer.quantization_mode
    )


def _channel_axis(layer: keras.Layer) -> int:
    return keras.tree.flatten(layer.axis)[0]


def _by_position(tensor: tf.Tensor) -> tf.Tensor:
    if tensor.shape.rank == 2:
        return tensor[:, None]
    return tf.reshape(tensor, [tf.shape(tensor)[0], -1, tensor.shape[-1]])


def _size(tensor: tf.Tensor) -> int:
    """The values in one row, with a guess for axes of varying length."""
    return math.prod(size or 128 for size in tensor.shape[1:])
