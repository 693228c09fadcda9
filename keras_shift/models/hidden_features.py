"""The features that enter a network's last layer, read during an ordinary forward pass."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from ..compat import internals


class _Tap:
    """Stands in for a layer's `call`, and notes its input for each thread that listens.

    Replicas trace their steps in threads that take turns, so their blocks overlap.
    """

    def __init__(self, call: Callable[..., Any]) -> None:
        self.__wrapped__ = call
        self.listeners: dict[int, list[Any]] = {}

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        self.listeners.get(threading.get_ident(), []).append(inputs)
        return self.__wrapped__(inputs, *args, **kwargs)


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
    layers, seen, thread = head_layers(network), [], threading.get_ident()  # type: ignore[var-annotated]
    for layer in layers:
        vars(layer).setdefault("call", _Tap(layer.call)).listeners[thread] = seen

    def latest() -> tf.Tensor:
        features = tf.cast(seen[-1], tf.float32)
        return tf.reduce_mean(features, list(range(1, features.shape.rank - 1)))

    try:
        yield latest
    finally:
        for layer in layers:
            del layer.call.listeners[thread]
            if not layer.call.listeners:
                del vars(layer)["call"]
