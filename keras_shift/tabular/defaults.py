"""The network and the training that a `TabularModel` gets unless its user chooses others."""

import contextlib
import hashlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers

from ..data import Coding

_NAME, _LINEAR = "default_network", "linear"
ON_BACKBONE = "head_on_backbone"  # the name of such a network
_SECRET_SHARE = 0.5  # of the starting weights' deviation
_SECRET_OUTPUT = 0.02  # what the noise in the linear path, which starts at 0, adds to an output
_HIDDEN = 100, 100
_ROWS_SEEN = 100_000  # over all epochs
_FASTEST = 50  # times the learning rate
_LARGEST_MAP = 64  # pixels; the Fisher grows with the square of what the last layer takes

_Seeded = Callable[[], keras.Initializer]  # gives an initializer with a new seed each time


def outputs(coding: Coding) -> int:
    """How many outputs a new network needs. A softmax over a lone class would learn nothing."""
    return max(len(coding.class_names), 2) if coding.class_names else 1


def network(
    shape: tuple[int, ...],
    units: int,
    seed: int = 0,
    hidden: Sequence[int] | None = None,
    *,
    adapts: bool = True,
) -> keras.Model:
    """A convolutional network for pictures, or a dense one, with the `hidden` widths if given.

    It takes examples of this `shape`, and has so many output `units`. For a table it is a linear
    model plus the hidden layers, and both start at 0. A dense one that `adapts` has frozen
    normalization layers, which change nothing in training, and are what adaptation later corrects.
    """
    seeds = itertools.count(1000 * seed)

    def initializer() -> keras.initializers.Initializer:
        return keras.initializers.GlorotUniform(next(seeds))

    def normalized(x: KerasTensor) -> KerasTensor:
        return layers.BatchNormalization(trainable=False)(x) if adapts else x

    def scores(name: str) -> layers.Dense:
        return layers.Dense(units, kernel_initializer="zeros", dtype="float32", name=name)

    inputs = keras.Input(shape)
    if hidden is None and len(shape) == 3:
        x = _convolutions(inputs, initializer)
        return keras.Model(inputs, head(units, initializer())(x), name=_NAME)
    x = start = normalized(inputs)
    x = layers.Flatten("channels_last")(x) if len(shape) > 1 else x
    for width in _HIDDEN if hidden is None else hidden:
        x = layers.ReLU()(normalized(layers.Dense(width, kernel_initializer=initializer())(x)))
    if len(shape) > 1:
        return keras.Model(inputs, head(units, initializer())(x), name=_NAME)
    total = scores(_LINEAR)(start)
    if x is not start:
        total = layers.Add(dtype="float32")([total, scores("beyond_linear")(x)])
    return keras.Model(inputs, total, name=_NAME)


def linear_layer(network: keras.Model) -> layers.Dense | None:
    """The layer of a default network that goes from a table's inputs straight to the outputs."""
    found = (layer for layer in network.layers if layer.name == _LINEAR)
    return next(found, None) if network.name == _NAME else None


def head(units: int, initializer: keras.Initializer) -> layers.Dense:
    """The last layer. A regression starts at the mean, so a narrow target is not lost in noise."""
    start = initializer if units > 1 else "zeros"
    return layers.Dense(units, kernel_initializer=start, dtype="float32")


def start_in_secret(network: keras.Model, x: np.ndarray, y: np.ndarray) -> None:
    """Mixes noise into a default network's random weights. Only the rows themselves give its seed.

    Whoever knows where training began can repeat it on sets of candidates, and see which leads to
    the saved weights. The sites' starts stay alike enough to merge. Another network is left alone,
    since it may be pretrained, and so is the backbone under a head.
    """
    if network.name not in (_NAME, ON_BACKBONE):
        return
    ours = [layer for layer in network.layers if isinstance(layer, layers.Dense | layers.Conv2D)]
    if any(layer.use_bias and layer.bias.numpy().any() for layer in ours):  # it has trained
        return
    rng = secret_of(x, y, "start")
    for layer in ours:
        size = _SECRET_SHARE * layer.kernel.numpy().std()
        if layer.name == _LINEAR:
            size = _SECRET_OUTPUT / math.sqrt(layer.kernel.shape[0])
        for weight in layer.trainable_weights:
            kept = math.sqrt(1 - _SECRET_SHARE**2) * weight.numpy()
            weight.assign(kept + rng.normal(0, size, weight.shape))


def secret_of(x: np.ndarray, y: np.ndarray, purpose: str) -> np.random.Generator:
    """A generator that only someone with exactly these rows can repeat."""
    secret = hashlib.blake2b(x.tobytes() + y.tobytes(), person=purpose.encode()).digest()
    return np.random.default_rng(list(secret))


def compiling(coding: Coding, from_logits: bool) -> dict[str, Any]:
    """The arguments of `compile`."""
    if not coding.class_names:
        return {"optimizer": keras.optimizers.Adam(), "loss": "mse"}
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits)
    return {"optimizer": keras.optimizers.Adam(), "loss": loss, "metrics": ["accuracy"]}


def epochs(x: np.ndarray) -> int:
    """The passes over a fragment, where no trial decides them."""
    return min(max(round(_ROWS_SEEN / len(x)), 3), 50)


def batch_size(x: np.ndarray) -> int:
    """The rows in a training step."""
    return 64 if x.ndim == 4 else 32


@contextlib.contextmanager
def faster_for(optimizer: keras.Optimizer, errors: np.ndarray) -> Iterator[None]:
    """Raises the learning rate while a quantity lies far beyond the first site's range.

    Adam's steps do not grow with the error, so the usual ones would never get there.
    """
    factor = min(float(np.sqrt(np.square(errors).mean())) / 2, _FASTEST)
    rate = getattr(optimizer, "inner_optimizer", optimizer).get_config()["learning_rate"]
    if factor <= 1 or not isinstance(rate, float):  # a schedule is the user's own choice
        yield
        return
    optimizer.learning_rate = rate * factor
    try:
        yield
    finally:
        optimizer.learning_rate = rate


def prediction_batch(coding: Coding) -> int:
    """The rows to predict at once."""
    return 32 if coding.texts else min(max(2**19 // math.prod(coding.shape), 32), 8192)


def _convolutions(x: KerasTensor, initializer: _Seeded) -> KerasTensor:
    """Two or more normalized convolutions, which halve the picture until it is small."""
    for depth in itertools.count():
        x = layers.Conv2D(
            min(16 * 2**depth, 32),
            3,
            strides=2 if min(x.shape[1:3]) > 4 else 1,
            padding="same",
            data_format="channels_last",
            use_bias=False,
            kernel_initializer=initializer(),
        )(x)
        x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))
        if depth and (x.shape[1] * x.shape[2] <= _LARGEST_MAP or min(x.shape[1:3]) <= 4):
            break
    return layers.Flatten("channels_last")(x)
