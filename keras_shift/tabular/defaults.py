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

_NAME = "default_network"
ON_BACKBONE = "head_on_backbone"  # the name of such a network
_SECRET_SHARE = 0.5  # of the starting weights' deviation
_SMALL_TABLE = 2_000  # rows
_ROWS_SEEN = 100_000  # over all epochs
_FASTEST = 50  # times the learning rate
_LARGEST_MAP = 64  # pixels; the Fisher grows with the square of what the last layer takes

_Seeded = Callable[[], keras.Initializer]  # gives an initializer with a new seed each time


def outputs(coding: Coding) -> int:
    """How many outputs a new network needs. A softmax over a lone class would learn nothing."""
    return max(len(coding.class_names), 2) if coding.class_names else 1


def network(
    coding: Coding, rows: int, seed: int, hidden: Sequence[int] | None = None
) -> keras.Model:
    """A convolutional network for pictures, or a dense one, with the `hidden` widths if given."""
    seeds = itertools.count(1000 * seed)

    def initializer() -> keras.initializers.Initializer:
        return keras.initializers.GlorotUniform(next(seeds))

    inputs = keras.Input(coding.shape)
    if hidden is None and len(coding.shape) == 3:
        x = _convolutions(inputs, initializer)
    else:
        widths = (32,) if rows < _SMALL_TABLE else (100, 100)
        x = _dense_layers(inputs, widths if hidden is None else hidden, initializer)
    return keras.Model(inputs, head(coding, initializer())(x), name=_NAME)


def head(coding: Coding, initializer: keras.Initializer) -> layers.Dense:
    """The last layer. A regression starts at the mean, so a narrow target is not lost in noise."""
    start = initializer if coding.class_names else "zeros"
    return layers.Dense(outputs(coding), kernel_initializer=start, dtype="float32")


def start_in_secret(network: keras.Model, x: np.ndarray, y: np.ndarray) -> None:
    """Mixes noise into a default network's random weights. Only the rows themselves give its seed.

    Whoever knows where training began can repeat it on sets of candidates, and see which leads to
    the saved weights. The sites' starts stay alike enough to merge. Another network is left alone,
    since it may be pretrained, and so is the backbone under a head.
    """
    is_ours = network.name in (_NAME, ON_BACKBONE)
    if not is_ours or network.layers[-1].bias.numpy().any():  # or it has trained
        return
    secret = hashlib.blake2b(x.tobytes() + y.tobytes()).digest()
    rng = np.random.default_rng(list(secret))
    for layer in network.layers:
        if isinstance(layer, layers.Dense | layers.Conv2D):
            size = _SECRET_SHARE * layer.kernel.numpy().std()
            for weight in layer.trainable_weights:
                kept = math.sqrt(1 - _SECRET_SHARE**2) * weight.numpy()
                weight.assign(kept + rng.normal(0, size, weight.shape))


def compiling(coding: Coding, from_logits: bool) -> dict[str, Any]:
    """The arguments of `compile`."""
    if not coding.class_names:
        return {"optimizer": keras.optimizers.Adam(), "loss": "mse"}
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits)
    return {"optimizer": keras.optimizers.Adam(), "loss": loss, "metrics": ["accuracy"]}


def epochs(rows: int) -> int:
    """The passes over a fragment of this size."""
    return min(max(round(_ROWS_SEEN / rows), 3), 50)


def batch_size(coding: Coding) -> int:
    """The rows in a training step."""
    return 64 if len(coding.shape) == 3 else 32


@contextlib.contextmanager
def faster_for(optimizer: keras.Optimizer, coding: Coding, y: np.ndarray) -> Iterator[None]:
    """Raises the learning rate while a quantity lies far beyond the first site's range.

    Adam's steps do not grow with the error, so the usual ones would never get there.
    """
    factor = 1.0 if coding.class_names else min(float(np.sqrt(np.square(y).mean())) / 2, _FASTEST)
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


def _dense_layers(x: KerasTensor, widths: Sequence[int], initializer: _Seeded) -> KerasTensor:
    """Frozen normalization changes nothing in training, and is what adaptation later corrects."""
    x = layers.BatchNormalization(trainable=False)(x)
    x = layers.Flatten("channels_last")(x) if len(x.shape) > 2 else x
    for width in widths:
        x = layers.Dense(width, kernel_initializer=initializer())(x)
        x = layers.ReLU()(layers.BatchNormalization(trainable=False)(x))
    return x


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
