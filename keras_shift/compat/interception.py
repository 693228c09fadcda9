"""Changing how a network's layers compute for the length of one trace, and putting them back."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras

from . import internals

_thread = threading.local()


class _Switch:
    """Replaces `layer.call`. Replicas trace in turns, in threads, so each chooses for itself."""

    def __init__(self, layer: keras.Layer) -> None:
        self.layer, self.users = layer, 0
        self.replaced = vars(layer).get("call")
        self.original = layer.call
        functools.update_wrapper(self, self.original)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return getattr(_thread, "calls", {}).get(id(self.layer), self.original)(*args, **kwargs)


@contextlib.contextmanager
def intercepted(calls: Sequence[tuple[keras.Layer, Callable[..., Any]]]) -> Iterator[None]:
    """On this thread, each layer runs the function paired with it in place of its `call`."""
    switches = []
    for layer, _ in calls:
        if not isinstance(layer.call, _Switch):
            vars(layer)["call"] = _Switch(layer)
        switches.append(layer.call)
        layer.call.users += 1
    before = getattr(_thread, "calls", {})
    _thread.calls = before | {id(layer): call for layer, call in calls}
    try:
        yield
    finally:
        _thread.calls = before
        for switch in switches:
            switch.users -= 1
            if not switch.users:
                del vars(switch.layer)["call"]
                if switch.replaced is not None:
                    vars(switch.layer)["call"] = switch.replaced


@contextlib.contextmanager
def full_precision(network: keras.Layer) -> Iterator[None]:
    """Layers with a mixed policy compute in their weights' dtype."""
    mixed = [
        (layer, layer.dtype_policy)
        for layer in internals.all_layers(network)
        if layer.dtype_policy.name.startswith("mixed_")
    ]
    try:
        for layer, policy in mixed:
            layer.dtype_policy = policy.variable_dtype
        yield
    finally:
        for layer, policy in mixed:
            layer.dtype_policy = policy
