"""Running a frozen body once for each row, and not once for each epoch."""

import math
import weakref
from collections.abc import Generator
from dataclasses import replace

import keras
import numpy as np
import tensorflow as tf

from ..compat.split_batch import rows_of
from ..rehearsal.cut import Cut, are_features
from ..states import checksum
from ..training.data_checksums import data_checksum
from ..training.fit_data import (
    ArrayData,
    FitData,
    ShardedData,
    StreamData,
    as_data,
    is_stream,
    packed,
)


class Body:
    """Holds the features of data for as long as a call of the model holds that data."""

    def __init__(self) -> None:
        self._features: dict[int, FitData] = {}

    def known(self, data: FitData) -> FitData | None:
        return self._features.get(id(data))

    def features(self, cut: Cut, data: FitData, rng: np.random.Generator | None) -> FitData:
        """`data` with features for its inputs, or `data` itself if they could differ by the epoch.

        `rng` shuffles the rows of a stream that shuffled its own. Validation data has none, and no
        randomness in the body reaches it.
        """
        if not cut.place or are_features(data.spec[0]) or not _can_be_read_again(data):
            return data
        if id(data) not in self._features:
            if rng is not None and cut.body_varies(data.example(16)[0]):
                return data
            if isinstance(data, ArrayData):
                found: FitData = replace(data, x=cut.of_batch(data.arrays)[0], columns=())
            elif data_checksum(data).get("all") is None:  # it augments its rows, or leaves some out
                return data
            else:
                found = _of_stream(cut, data, rng)
            self.note(data, found)
        return self._features[id(data)]

    def note(self, data: FitData, features: FitData) -> None:
        if id(data) not in self._features:
            weakref.finalize(data, self._features.pop, id(data))
        self._features[id(data)] = features


def _can_be_read_again(data: FitData) -> bool:
    """Whether one epoch is one reading, of all rows, in this process."""
    if isinstance(data, ArrayData):
        return True
    is_once = isinstance(data.source, Generator) or isinstance(data, ShardedData)
    return is_stream(data.source) and not (
        is_once or data.is_read_in_steps or data.length == math.inf
    )


def _of_stream(cut: Cut, data: StreamData, rng: np.random.Generator | None) -> FitData:
    """A dataset of the features, with batches as large as the stream's, and shuffled if it was."""
    firsts = (next(data.batches()) for _ in range(2))
    starts = {
        checksum(a for a in keras.tree.flatten(b) if isinstance(a, np.ndarray)) for b in firsts
    }
    batches = [packed(cut.of_batch(batch)) for batch in data.batches()]
    rows = keras.tree.map_structure(lambda *leaves: np.concatenate(leaves), *batches)
    dataset = tf.data.Dataset.from_tensor_slices(rows)
    if rng is not None and (len(starts) > 1 or isinstance(data.source, keras.utils.PyDataset)):
        dataset = dataset.shuffle(len(dataset), seed=int(rng.integers(2**31)))
    return as_data(dataset.batch(max(map(rows_of, batches))))
