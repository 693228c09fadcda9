"""Telling whether a call repeats an earlier one: the same settings, network and data."""

import functools
import itertools
import json
import types
import zlib
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..compat import internals, replicas
from ..states import checksum
from .fit_data import FitData, StreamData, unpack_data
from .settings import FitSettings

_BATCHES_OF_ENDLESS = 8


def digest(value: Any, names: Mapping[str, int] | None = None) -> int:
    """A checksum of an optimizer, a loss or other settings, which another process also finds."""
    return zlib.crc32(json.dumps(_described(value, names or {}), sort_keys=True).encode())


def network_digest(network: keras.Layer) -> int:
    """The same for a network's layers and their wiring, but not their names or weights."""
    layers = internals.all_layers(network)
    shapes = [(tuple(weight.shape), weight.trainable) for weight in network.weights]
    return digest([layers, shapes], {layer.name: i for i, layer in enumerate(layers)})


def _described(value: Any, names: Mapping[str, int]) -> Any:
    """Keras numbers the names that it gives, so a name is replaced or left out."""
    if isinstance(value, str):
        return names.get(value, value) if value in names else value.rstrip("_0123456789")
    if isinstance(value, Mapping):
        if value.get("class_name") == "__lambda__":
            return None  # its saved code includes the file and line
        skipped = ("name", "shared_object_id")
        return {str(k): _described(v, names) for k, v in value.items() if k not in skipped}
    if isinstance(value, list | tuple):
        return [_described(item, names) for item in value]
    if value is None or isinstance(value, bool | int | float):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return checksum([value])
    if isinstance(value, functools.partial):
        return _described([value.func, value.args, value.keywords], names)
    if isinstance(value, types.FunctionType):
        return _function(value)
    try:
        config = value.get_config()
    except (AttributeError, NotImplementedError, TypeError, ValueError):
        config = None  # its type is all that can be told
    return [type(value).__qualname__, _described(config, names)]


def _function(function: types.FunctionType) -> Any:
    if function.__module__.startswith("keras."):
        return function.__qualname__
    code = function.__code__
    values = [*code.co_consts, *(cell.cell_contents for cell in function.__closure__ or ())]
    return [code.co_code.hex(), code.co_names, [v for v in values if isinstance(v, int | float)]]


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


def is_same_data(data: FitData | None, stored: Any) -> bool:
    """Whether `data` gave the `data_checksum` that is `stored`. Format 1 has none for streams."""
    if isinstance(data, StreamData):
        return (
            not isinstance(stored, int)
            and (stored or {}).items() <= _stream_checksums(data).items()
        )
    return data_checksum(data) == stored


def _stream_checksums(data: StreamData) -> dict[str, Any]:
    """Sums over the rows, so that shuffling does not change them."""
    is_endless = data.length == np.inf or (data.length is None and data.is_read_in_steps)
    rows = whole = labels = 0
    for batch in itertools.islice(data.batches(2**30), _BATCHES_OF_ENDLESS if is_endless else None):
        count = int(replicas.rows(batch))
        rows += count
        whole += sum(_row_checksums(batch, count))
        whole += checksum(tf.nest.flatten(_composites(batch), expand_composites=True))
        labels += sum(_row_checksums(batch[1], count))
    found = {"shapes": str([getattr(s, "shape", None) for s in keras.tree.flatten(data.spec)])}
    # If each reading leaves out other rows, two could agree on their labels by chance.
    is_whole = not is_endless and keras.tree.flatten(data.spec)[0].shape[0] is None
    return found | {"rows": rows, "all": whole, "labels": labels if is_whole else None}


def _composites(batch: Any) -> list[Any]:
    """The sparse and ragged tensors, which are too slow to take row by row."""
    return [leaf for leaf in keras.tree.flatten(batch) if tf.is_tensor(leaf)]


def _row_checksums(structure: Any, count: int) -> list[int]:
    arrays = [leaf for leaf in keras.tree.flatten(structure) if isinstance(leaf, np.ndarray)]
    return [checksum(array[row] for array in arrays) for row in range(count)]
