"""Telling whether a call repeats an earlier one: the same settings, network and data."""

import functools
import inspect
import itertools
import json
import re
import types
import uuid
import weakref
import zlib
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..compat import internals, replicas
from ..states import checksum
from .fit_data import FitData, StreamData, is_stream, unpack_data
from .settings import FitSettings

_BATCHES_OF_ENDLESS = 8
_DEEPEST = 32
_UNTELLING = ("name", "shared_object_id", "built")
_tokens: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


def digest(value: Any, names: Mapping[str, int] | None = None) -> int:
    """A checksum of an optimizer, a loss or other settings, which another process also finds."""
    return zlib.crc32(json.dumps(_described(value, names or {}), sort_keys=True).encode())


def network_digest(network: keras.Layer) -> int:
    """The same for a network's layers and their wiring, but not their names or weights."""
    layers = internals.all_layers(network)
    shapes = [(tuple(weight.shape), weight.trainable) for weight in network.weights]
    return digest([layers, shapes], {layer.name: i for i, layer in enumerate(layers)})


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
        return value.__qualname__ if _is_stock(value) else inner(_parts_of(value))
    try:
        config = value.get_config()
    except (AttributeError, NotImplementedError, TypeError, ValueError):
        config = None
    if isinstance(value, keras.layers.Lambda):
        config = [config, value.function]
    elif not _is_stock(type(value)):  # a config of the user's may leave arguments out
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


def _is_stock(value: Any) -> bool:
    return (value.__module__ or "").startswith(("keras.", "tensorflow.", "numpy"))


def settings_identity(settings: FitSettings) -> dict[str, Any]:
    """The settings that change what is learned. Callbacks may differ."""
    names = ("epochs", "batch_size", "shuffle", "restart_optimizer", "validation_split")
    identity = {name: getattr(settings, name) for name in names}
    for name in ("steps_per_epoch", "initial_epoch", "validation_steps"):
        identity[name] = settings.others.get(name)
    return identity | {"class_weight": digest(settings.class_weight)}


def side_data(settings: FitSettings) -> dict[str, FitData | None]:
    """The data that every fragment uses beside its own."""
    extras = {name: unpack_data(data) for name, data in settings.extras.items()}
    return {"validation_data": settings.validation} | extras


def data_checksum(data: FitData | None) -> Any:
    """A number for rows in memory. For a stream, the checksums that two readings agree on.

    So a stream that augments its inputs at random is known by its labels and size alone.
    """
    if not isinstance(data, StreamData):
        return data and checksum(a for a in keras.tree.flatten(data.arrays) if a is not None)
    first, second = _stream_checksums(data), _stream_checksums(data)
    return {name: value for name, value in first.items() if second[name] == value}


def passing_mark(stream: StreamData) -> dict[str, Any]:
    """What this process knows a stream by, with no reading: the object, or its first batch."""
    source, first = stream.fit_arguments["x"], keras.tree.flatten(stream.first)
    token = _tokens.setdefault(source, uuid.uuid4().hex) if is_stream(source) else uuid.uuid4().hex
    arrays = [leaf for leaf in first if isinstance(leaf, np.ndarray)]
    return {"object": token, "start": [stream.length, checksum(arrays)] if arrays else token}


def is_same_data(data: FitData | None, stored: Any) -> bool:
    """Whether `data` gave the `data_checksum` that is `stored`. Format 1 has none for streams."""
    if isinstance(data, StreamData) and isinstance(stored, dict) and "object" in stored:
        return any(stored[name] == value for name, value in passing_mark(data).items())
    if isinstance(data, StreamData):
        return (
            not isinstance(stored, int)
            and (stored or {}).items() <= _stream_checksums(data).items()
        )
    return data_checksum(data) == stored


def _stream_checksums(data: StreamData) -> dict[str, Any]:
    """Sums over the rows, so that shuffling does not change them."""
    is_endless = data.length == np.inf or (data.length is None and data.is_read_in_steps)
    sizes, whole, labels = [], 0, 0
    for batch in itertools.islice(data.batches(2**30), _BATCHES_OF_ENDLESS if is_endless else None):
        count = int(replicas.rows(batch))
        sizes.append(count)
        whole += sum(_row_checksums(batch, count))
        whole += checksum(tf.nest.flatten(_composites(batch), expand_composites=True))
        labels += sum(_row_checksums(batch[1], count))
    found: dict[str, Any] = {
        "shapes": str([getattr(s, "shape", None) for s in keras.tree.flatten(data.spec)])
    }
    source, found["rows"] = data.fit_arguments["x"], sum(sizes)
    # A PyDataset changes only between epochs, so two readings cannot show what it varies.
    hooks = (getattr(type(source), name, None) for name in ("on_epoch_begin", "on_epoch_end"))
    varies = any(hook is not None and not _is_stock(hook) for hook in hooks)
    # If each reading leaves out other rows, two could agree on their labels by chance.
    drops = (
        len(set(sizes)) == 1 if varies else keras.tree.flatten(data.spec)[0].shape[0] is not None
    )
    return found | {
        "all": None if varies else whole,
        "labels": None if is_endless or drops else labels,
    }


def _composites(batch: Any) -> list[Any]:
    """The sparse and ragged tensors, which are too slow to take row by row."""
    return [leaf for leaf in keras.tree.flatten(batch) if tf.is_tensor(leaf)]


def _row_checksums(structure: Any, count: int) -> list[int]:
    arrays = [leaf for leaf in keras.tree.flatten(structure) if isinstance(leaf, np.ndarray)]
    return [checksum(array[row] for array in arrays) for row in range(count)]
