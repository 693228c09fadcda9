"""Telling whether a call's data is that of an earlier call."""

import itertools
import uuid
import weakref
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..compat.split_batch import SplitBatch, rows_of
from ..compat.workers import json_from_all
from ..states import checksum
from .checks import is_stock
from .conversion import as_batch
from .fit_data import FitData, ShardedData, StreamData, is_stream, unpack_data
from .settings import FitSettings

_BATCHES_OF_ENDLESS = 8
_tokens: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


def side_data(settings: FitSettings) -> dict[str, FitData | None]:
    """The data that every fragment uses beside its own."""
    extras = {k: unpack_data(data) for k, data in settings.extras.items() if k.endswith("_data")}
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
    source, first = stream.source, keras.tree.flatten(stream.first)
    token = _tokens.setdefault(source, uuid.uuid4().hex) if is_stream(source) else uuid.uuid4().hex
    arrays = [leaf for leaf in first if isinstance(leaf, np.ndarray)]
    start = [stream.length, checksum(arrays)] if arrays else token
    if isinstance(source, keras.utils.PyDataset) and not _changes_between_epochs(source):
        # One object may be pointed at each site in turn. What it augments cannot show that.
        pairs = zip(first, keras.tree.flatten(as_batch(source[0])), strict=True)
        steady = (a for a, b in pairs if isinstance(a, np.ndarray) and np.array_equal(a, b))
        token += f" {checksum(steady)}"
    return {"object": f"{token} {stream.length}", "start": start}


def _changes_between_epochs(source: Any) -> bool:
    hooks = (getattr(type(source), name, None) for name in ("on_epoch_begin", "on_epoch_end"))
    return any(hook is not None and not is_stock(hook) for hook in hooks)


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
    for batch in itertools.islice(data.batches(), _BATCHES_OF_ENDLESS if is_endless else None):
        sizes.append(rows_of(batch))
        for part in batch.parts.values() if isinstance(batch, SplitBatch) else [batch]:
            whole += sum(_row_checksums(part, rows_of(part)))
            whole += checksum(tf.nest.flatten(_composites(part), expand_composites=True))
            labels += sum(_row_checksums(part[1], rows_of(part)))
    if isinstance(data, ShardedData):
        sums = json_from_all(data.shares.strategy, [whole, labels])
        whole, labels = map(sum, zip(*sums, strict=True))
    found: dict[str, Any] = {
        "shapes": str([getattr(s, "shape", None) for s in keras.tree.flatten(data.spec)])
    }
    found["rows"] = sum(sizes)
    varies = _changes_between_epochs(data.source)  # which two readings cannot show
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
