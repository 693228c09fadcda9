"""Two small matrices per Dense or convolutional layer, and the diagonal for the rest."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from .diagonal import Diagonal
from .gradients import ExampleGradients
from .plan import Plan
from .structure import AddState
from .taps import LinearGradients, LinearTap, candidate_taps

# Both limits decide which variables a model has, so they are part of the saved format.
MAX_SIDE = 4097
MAX_FLOATS = 2**25


class _Block(NamedTuple):
    tap: LinearTap
    inputs: keras.Variable
    outputs: keras.Variable
    trace: keras.Variable


class Kronecker(Diagonal):
    """`F ≈ (Σ M Mᵀ) ⊗ (Σ Mᵀ M) / Σ ‖M‖²` for each layer.

    `M` is one example's gradient for the layer's kernel and bias, as a `(fan-in, units)` matrix.
    The factors are the two partial traces of the layer's block of the Fisher, so the block is exact
    whenever it is a Kronecker product: for one output direction of one example, or for least
    squares. For a Dense layer they are the input and output-gradient factors of Martens and Grosse
    (2015), with each example weighted by the squared norm of its other vector.

    `damping` moves that share of the output factor onto a multiple of the identity with the same
    trace. The exact diagonal is kept too, and serves the weights that have no factors.
    """

    def __init__(
        self, network: keras.Layer, weights: Sequence[keras.Variable], add_state: AddState
    ) -> None:
        super().__init__(network, weights, add_state)
        self._blocks = [
            _Block(
                tap,
                add_state(f"input_factor_{i}", (tap.fan_in, tap.fan_in)),
                add_state(f"output_factor_{i}", (tap.units, tap.units)),
                add_state(f"trace_{i}", ()),
            )
            for i, tap in enumerate(_affordable(network, weights))
        ]
        self.sums += [variable for block in self._blocks for variable in block[1:]]
        self._is_factored = add_state("is_factored", (len(self._blocks),))

    def follow(self, plan: Callable[[], Plan]) -> None:
        tapped = {id(tap.layer) for tap in plan().taps}
        self._is_factored.assign(np.array([id(b.tap.layer) in tapped for b in self._blocks]))

    def _factored(self) -> list[bool]:
        with tf.init_scope():
            return [bool(flag) for flag in self._is_factored.numpy()]

    def measure(self, gradients: ExampleGradients) -> list[tf.Tensor]:
        sums = super().measure(gradients)
        for block, factored in zip(self._blocks, self._factored(), strict=True):
            if factored:
                sums += _factors(gradients.of_layer(block.tap.layer))
            else:
                sums += [tf.zeros(variable.shape) for variable in block[1:]]
        return sums

    def times(self, vectors: list[tf.Tensor], damping: float) -> list[tf.Tensor]:
        products = super().times(vectors, damping)
        position = {id(weight): i for i, weight in enumerate(self.weights)}
        for (tap, inputs, outputs, trace), factored in zip(
            self._blocks, self._factored(), strict=True
        ):
            if not factored:
                continue
            places = [position[id(weight)] for weight in tap.weights]
            left = tf.matmul(inputs.value, tap.stacked([vectors[i] for i in places]))
            scale = tf.math.divide_no_nan(1.0 - damping, trace.value)
            product = tf.matmul(left, outputs.value) * scale + left * (damping / tap.units)
            for place, part in zip(places, tap.unstacked(product), strict=True):
                products[place] = part
        return products


def _affordable(network: keras.Layer, weights: Sequence[keras.Variable]) -> list[LinearTap]:
    """The layers whose factors fit the limits, cheapest first."""
    taps = [tap for tap in candidate_taps(network, weights) if isinstance(tap, LinearTap)]
    position = {id(weight): i for i, weight in enumerate(weights)}
    taps.sort(key=lambda tap: (tap.fan_in**2 + tap.units**2, position[id(tap.weights[0])]))
    taps = [tap for tap in taps if max(tap.fan_in, tap.units) <= MAX_SIDE]
    totals = np.cumsum([tap.fan_in**2 + tap.units**2 for tap in taps])
    return [tap for tap, total in zip(taps, totals, strict=True) if total <= MAX_FLOATS]


def _factors(gradients: LinearGradients) -> list[tf.Tensor]:
    if gradients.is_rank_one:  # M = a gᵀ, which need not be formed
        a, g = gradients.inputs, gradients.outputs
        left = a * tf.norm(g, axis=-1, keepdims=True)
        right = g * tf.norm(a, axis=-1, keepdims=True)
    else:
        left, right = tf.linalg.matrix_transpose(gradients.matrices), gradients.matrices
    outputs = _gram(right)
    return [_gram(left), outputs, tf.linalg.trace(outputs)]


def _gram(vectors: tf.Tensor) -> tf.Tensor:
    flat = tf.reshape(vectors, [-1, tf.shape(vectors)[-1]])
    return tf.matmul(flat, flat, transpose_a=True)
