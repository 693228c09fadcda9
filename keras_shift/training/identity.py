"""Telling whether a call repeats an earlier one: the same settings and network."""

import functools
import inspect
import json
import re
import types
import zlib
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..compat import internals
from ..states import checksum
from .settings import FitSettings

_DEEPEST = 32
_UNTELLING = ("name", "shared_object_id", "built")


def digest(value: Any, names: Mapping[str, int] | None = None) -> int:
    """A checksum of an optimizer, a loss or other settings, which another process also finds."""
    return zlib.crc32(json.dumps(_described(value, names or {}), sort_keys=True).encode())


def network_digest(network: keras.Layer) -> int:
    """The same for a network's layers and their wiring, but not their names or weights."""
    layers = internals.all_layers(network)
    shapes = [(tuple(weight.shape), weight.trainable) for weight in network.weights]
    return digest([layers, shapes], {layer.name: i for i, layer in enumerate(layers)})


def model_identity(model: keras.Model) -> dict[str, Any]:
    """What a backup must match, by the name that a refusal gives it."""
    compiled, settings = internals.compile_arguments(model), model.settings()
    identity = {
        "model": type(model).__name__,
        "network": network_digest(model.network),
        "optimizer": digest(internals.optimizer_config(model.optimizer)),
        "loss": digest([compiled["loss"], compiled["loss_weights"]]),
    }
    if "strength" in settings:  # a search puts its own here
        identity["strengths"] = [settings.pop("strength")]
    plain = str | float | int | None
    return identity | {k: v if isinstance(v, plain) else digest(v) for k, v in settings.items()}


def _described(value: Any, names: Mapping[str, int], depth: int = 0) -> Any:
    """Keras numbers the names that it gives, so a name is replaced or left out."""

    def inner(item: Any) -> Any:
        return _described(item, names, depth + 1) if depth < _DEEPEST else None

    if isinstance(value, str):
        return names.get(value, re.sub(r"_\d+$", "", value))
    if isinstance(value, Mapping):
        if value.get("class_name") == "__lambda__":
            return None  # its saved code includes the file and line
        return {str(k): inner(v) for k, v in value.items() if k not in _UNTELLING}
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if value is None or isinstance(value, bool | int | float):
        return value
    if isinstance(value, np.ndarray | np.generic | tf.Tensor):
        return checksum([value]) if hasattr(value, "numpy") or not tf.is_tensor(value) else None
    if isinstance(value, type):
        return value.__qualname__
    if isinstance(value, functools.partial):
        return inner([value.func, value.args, value.keywords])
    if isinstance(value, types.CodeType):
        return [value.co_code.hex(), value.co_names, inner(value.co_consts)]
    if isinstance(value, types.FunctionType):
        return value.__qualname__ if _is_from_a_library(value) else inner(_parts_of(value))
    try:
        config = value.get_config()
    except (AttributeError, NotImplementedError, TypeError, ValueError):
        config = None
    if isinstance(value, keras.layers.Lambda):
        config = [config, value.function]
    elif not _is_from_a_library(type(value)):  # a config of the user's may leave arguments out
        own = getattr(value, "__dict__", {}).items()
        config = [config, {k: v for k, v in own if not k.startswith("_") and _is_plain(v)}]
    return [type(value).__qualname__, inner(config)]


def _parts_of(function: types.FunctionType) -> list[Any]:
    """Its code, and the numbers and functions that the code reads from outside."""
    reads = inspect.getclosurevars(function)
    outside = [*reads.nonlocals.values(), *reads.globals.values()]
    known = [v for v in outside if _is_plain(v) or (inspect.isfunction(v) and v is not function)]
    return [function.__code__, function.__defaults__, known]


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(map(_is_plain, keras.tree.flatten(value)))
    return isinstance(value, int | float | str | np.ndarray | np.generic | tf.Tensor)


def _is_from_a_library(value: Any) -> bool:
    return (value.__module__ or "").startswith(("keras.", "tensorflow.", "numpy"))


def settings_identity(settings: FitSettings) -> dict[str, Any]:
    """The settings that change what is learned. Callbacks may differ."""
    names = ("epochs", "batch_size", "shuffle", "restart_optimizer", "validation_split")
    identity = {name: getattr(settings, name) for name in names}
    for name in ("steps_per_epoch", "initial_epoch", "validation_steps"):
        identity[name] = settings.others.get(name)
    return identity | {"class_weight": digest(settings.class_weight)}
