"""Passing values between the processes of a cluster. All of them must make the same calls."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..states import decoded, encoded


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Whether this process is the one that writes files."""
    resolver = strategy.cluster_resolver
    if resolver is None or resolver.task_type in (None, "chief"):
        return True
    return resolver.task_id == 0 and "chief" not in resolver.cluster_spec().jobs


def has_several_workers(strategy: tf.distribute.Strategy) -> bool:
    count = strategy.num_replicas_in_sync
    return count > 1 and count > len(strategy.extended.worker_devices)


def own_replicas(strategy: tf.distribute.Strategy) -> list[int]:
    """The numbers of this worker's replicas. They follow on from those of the worker before."""
    numbers = strategy.experimental_distribute_values_from_function(
        lambda context: context.replica_id_in_sync_group
    )
    return [int(number) for number in strategy.experimental_local_results(numbers)]


def summed(strategy: tf.distribute.Strategy, numbers: np.ndarray) -> np.ndarray:
    """The sum of every worker's int64 `numbers`, which have one shape."""
    if not has_several_workers(strategy) or not numbers.size:
        return numbers
    per_worker = len(strategy.extended.worker_devices)
    parts = strategy.experimental_distribute_values_from_function(
        lambda context: tf.constant(numbers * (context.replica_id_in_sync_group % per_worker == 0))
    )
    return strategy.reduce("SUM", parts, axis=None).numpy()


def from_chief(strategy: tf.distribute.Strategy, values: Sequence[Any]) -> list[np.ndarray]:
    """The first replica's `values` (arrays or variables), on every worker."""
    # Reading a mirrored variable from outside the replicas gives this worker's first copy.
    arrays = [np.array(value) for value in values]
    if not has_several_workers(strategy):
        return arrays
    words = _words(b"".join(array.tobytes() for array in arrays))
    data = summed(strategy, words * (0 in own_replicas(strategy))).tobytes()
    starts = itertools.accumulate((array.nbytes for array in arrays), initial=0)
    return [
        np.frombuffer(data, array.dtype, array.size, start).reshape(array.shape)
        for array, start in zip(arrays, starts, strict=False)
    ]


def from_all(strategy: tf.distribute.Strategy, values: Sequence[Any]) -> list[list[np.ndarray]]:
    """Every worker's `values`, which are any number of arrays, of any shapes and dtypes."""
    if not has_several_workers(strategy):
        return [[np.asarray(value) for value in values]]
    own = own_replicas(strategy)
    worker, workers = own[0] // len(own), strategy.num_replicas_in_sync // len(own)
    data = _serialized(np.array([_serialized(np.asarray(value)) for value in values], object))
    sizes = summed(strategy, len(data) * np.eye(workers, dtype=np.int64)[worker])
    words = _words(bytes(int(sizes[:worker].sum())) + data + bytes(int(sizes[worker + 1 :].sum())))
    data = summed(strategy, words).tobytes()
    bounds = itertools.pairwise([0, *np.cumsum(sizes)])
    return [list(map(_parsed, _parsed(data[start:stop]))) for start, stop in bounds]


def json_from_all(strategy: tf.distribute.Strategy, value: Any) -> list[Any]:
    """Every worker's `value`, which JSON can hold. The chief's is the first."""
    return [decoded(text) for (text,) in from_all(strategy, [encoded(value)])]


def _words(data: bytes) -> np.ndarray:
    """Collectives cover few dtypes. So bytes travel as int64, to which the others add zeros."""
    return np.frombuffer(data + bytes(-len(data) % 8), np.int64)


def _serialized(array: np.ndarray) -> bytes:
    return tf.make_tensor_proto(array).SerializeToString()


def _parsed(data: bytes) -> np.ndarray:
    return tf.make_ndarray(type(tf.make_tensor_proto(0)).FromString(data))
