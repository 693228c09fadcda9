"""Keeping plain gradient descent stable, however stiff the penalty is.

The penalty's curvature grows with earlier rows over present rows, and SGD diverges once the rate
times the curvature passes 2. So its gradient is multiplied by `(I + rate · curvature)⁻¹`. With no
momentum that is exactly an implicit (proximal) step on the penalty. With momentum it still keeps
`rate · curvature` under 1 for the penalty. The minimum is the same, and directions that earlier
fragments left free are learned at the full rate.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..compat import internals
from .posterior import Posterior
from .structures.block import Block, Vectors
from .weights import Weights

# These divide the gradient by its size, so a stiff penalty cannot lengthen their steps.
_ADAPTIVE = tuple(
    getattr(keras.optimizers, name)
    for name in "Adadelta Adafactor Adagrad Adam Adamax Ftrl Lamb Lion Muon Nadam RMSprop".split()  # noqa: SIM905
)


def is_needed(optimizer: keras.Optimizer) -> bool:
    return not isinstance(internals.inner_optimizer(optimizer), _ADAPTIVE)


class ImplicitStep:
    """The spectrum of a posterior, over the trainable weights, in variables that a step reads."""

    def __init__(self, weights: Weights, damping: float) -> None:
        self._weights, self._damping = weights, damping
        self._blocks: list[Block] = []
        self._variables: Any = None

    def update(self, posterior: Posterior) -> None:
        """Take the spectrum of `posterior`, whose layout must be the same at each call."""
        trainable, spectra, bounds = set(self._weights.trainable), [], {}
        self._blocks = []
        for block in posterior.blocks:
            if shapes := {key: shape for key, shape in block.shapes.items() if key in trainable}:
                part = block.over(shapes)
                spectra.append(part.spectrum(self._damping))
                self._blocks.append(part.map(lambda array: tf.TensorSpec(array.shape)))
            for key in [key for key in block.shapes if key in self._weights.adapters]:
                kernel = block.over({key: block.shapes[key]})
                bounds[key] = kernel.spectrum(self._damping)["values"].max()
        values = keras.tree.map_structure(np.float32, (spectra, bounds))
        if self._variables is None:
            self._variables = tf.nest.map_structure(
                lambda v: tf.Variable(v, trainable=False), values
            )
        else:
            tf.nest.map_structure(lambda variable, v: variable.assign(v), self._variables, values)

    def __call__(self, gradients: Vectors, step: tf.Tensor) -> Vectors:
        """`gradients`, softened. `step` is the learning rate times the factor on the posterior."""
        spectra, bounds = self._variables
        softened = dict(gradients)
        for block, spectrum in zip(self._blocks, spectra, strict=True):
            given = {
                key: tf.cast(gradients[key], tf.float32) if key in gradients else tf.zeros(shape)
                for key, shape in block.shapes.items()
            }
            for key, part in block.softened(spectrum, given, step).items():
                if key in gradients:
                    softened[key] = tf.cast(part, gradients[key].dtype)
        for key, bound in bounds.items():  # an adapter's curvature moves with it, so use a bound
            _, a, b, scale = self._weights.adapters[key]
            size = scale**2 * sum(tf.reduce_sum(tf.square(part.value)) for part in (a, b))
            for part in gradients.keys() & set(self._weights.keys((a, b))):
                softened[part] = gradients[part] / (1 + step * bound * size)
        return softened
