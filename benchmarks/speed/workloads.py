"""The networks and made-up data that are measured."""

from typing import TypeVar

import keras
import numpy as np

import keras_shift as ks

Model = TypeVar("Model", bound=keras.Model)
GREY, COLOUR, CLASSES = (28, 28, 1), (32, 32, 3), 10

VOCABULARY, TOKENS = 8000, 32

NETWORKS = {
    "LeNet": lambda: ks.networks.lenet(GREY, CLASSES),
    "MLP 784-256-256-10": lambda: ks.networks.mlp(GREY, CLASSES, hidden=(256, 256)),
}


def small_transformer(width: int = 64) -> keras.Model:
    """One block with four heads, on sequences of `TOKENS` tokens."""
    layers = keras.layers
    tokens = keras.Input((TOKENS,), dtype="int32")
    x = layers.Embedding(VOCABULARY, width)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, width // 4)(x, x))
    x = layers.LayerNormalization()(x + layers.Dense(width)(layers.Dense(2 * width, "relu")(x)))
    return keras.Model(tokens, layers.Dense(CLASSES)(layers.GlobalAveragePooling1D()(x)))


def images(
    rows: int, shape: tuple[int, ...] = GREY, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Noise over a faint pattern per class: hard enough that the losses stay spread out."""
    patterns = np.random.default_rng(0).standard_normal((CLASSES, *shape), np.float32)
    rng = np.random.default_rng([1, seed])
    y = rng.integers(CLASSES, size=rows)
    x = rng.standard_normal((rows, *shape), np.float32)
    for label, pattern in enumerate(patterns):
        np.add(x, pattern / 8, out=x, where=(y == label).reshape(-1, *[1] * len(shape)))
    return x, y


def compiled(model: Model) -> Model:
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model
