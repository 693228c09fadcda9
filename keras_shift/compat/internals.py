"""The private parts of Keras that the models rely on, pinned by `test_keras_internals.py`."""

import contextlib
import threading
from collections import UserList
from collections.abc import Iterator
from typing import Any

import keras


def all_layers(layer: keras.Layer) -> list[keras.Layer]:
    """`layer` and everything nested in it, each once."""
    return layer._flatten_layers()


def mask_of(tensor: Any) -> Any:
    """The mask that Keras attached to `tensor`, if any."""
    return getattr(tensor, "_keras_mask", None)


def set_mask(tensor: Any, mask: Any) -> None:
    """Attach `mask` to `tensor`, for losses and metrics to find."""
    tensor._keras_mask = mask


def logits_of(tensor: Any) -> Any:
    """The logits that a softmax or sigmoid activation attached to its result, if any."""
    return getattr(tensor, "_keras_logits", None)


def build_for(model: keras.Model, batch: tuple[Any, Any, Any]) -> None:
    """Build a compiled model's loss, metrics and optimizer from a batch's shapes and dtypes."""
    model._symbolic_build(data_batch=batch)


def compiled_losses(model: keras.Model) -> list[tuple[tuple[Any, ...], keras.Loss, float]]:
    """For each compiled loss: the path to its output, the loss, and its weight."""
    if model._compile_loss is None:
        return []
    return [
        (path, loss, 1.0 if weight is None else weight)
        for path, loss, weight, _ in model._compile_loss._flat_losses
    ]


def loss_tracker(model: keras.Model) -> keras.Metric:
    """The metric that is logged as `loss`."""
    return model._loss_tracker


def output_loss_trackers(model: keras.Model) -> list[keras.Metric]:
    """One metric per compiled loss, or none if there is only one loss."""
    return [] if model._compile_loss is None else model._compile_loss.metrics


class _PerThread(UserList, threading.local):
    """A list whose items each thread keeps for itself."""

    def __getitem__(self, index: Any) -> Any:
        return self.data[index]


@contextlib.contextmanager
def losses_per_thread(model: keras.Layer) -> Iterator[None]:
    """Keep what each thread passes to `add_loss` apart.

    Keras has one list per layer. Replicas trace in threads that take turns at each collective, so
    they would clear and read one another's losses.
    """
    shared = [(layer, layer._losses) for layer in all_layers(model)]
    try:
        for layer, _ in shared:
            vars(layer)["_losses"] = _PerThread()
        yield
    finally:
        for layer, losses in shared:
            vars(layer)["_losses"] = losses
