"""The features that enter a network's last layer, read during an ordinary forward pass."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from ..compat import internals
from ..compat.interception import intercepted


def head_layers(network: keras.Layer) -> list[keras.Layer]:
    """The layers that can be the last one: the Dense layers, or failing those the convolutions."""
    layers = internals.all_layers(network)
    convolutions = keras.layers.Conv1D, keras.layers.Conv2D, keras.layers.Conv3D
    dense = [layer for layer in layers if isinstance(layer, keras.layers.Dense)]
    return dense or [layer for layer in layers if isinstance(layer, convolutions)]


@contextlib.contextmanager
def hidden_features(network: keras.Layer) -> Iterator[Callable[[], tf.Tensor]]:
    """Yield a function that gives the input of the last head layer called within the block.

    Unlike a second Functional model, this reaches into subclassed networks and costs no extra pass.
    """
    seen = []

    def noting(call: Callable[..., Any], inputs: Any, *args: Any, **kwargs: Any) -> Any:
        seen.append(inputs)
        return call(inputs, *args, **kwargs)

    def latest() -> tf.Tensor:
        features = tf.cast(seen[-1], tf.float32)
        return tf.reduce_mean(features, list(range(1, features.shape.rank - 1)))

    calls = [
        (each, partial(noting, partial(type(each).call, each))) for each in head_layers(network)
    ]
    with intercepted(calls):
        yield latest
