"""Reading a distributed dataset: each worker reads its own share, in step with the others.

TensorFlow's own iterator gives a replica that has run out an empty batch, which BatchNormalization
turns into NaN, and it tells Keras the length of this worker's share alone.
"""

import math
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import tensorflow as tf

from ..aliases import Tree
from . import internals
from .specs import spec_of
from .split_batch import SplitBatch, rows_of
from .workers import has_several_workers, json_from_all, own_replicas, summed

_ENDED, _FAILED = -1, -2  # in place of a replica's number of rows
_behind: weakref.WeakKeyDictionary[tf.data.Dataset, "Shares"] = weakref.WeakKeyDictionary()


class ShareError(ValueError):
    """One worker's share is unfit. All workers raise this, so that none is left waiting."""


def length_of(dataset: tf.data.Dataset) -> float | None:
    """The number of batches: infinite for an endless dataset, None where it is not known."""
    special = {tf.data.INFINITE_CARDINALITY: math.inf, tf.data.UNKNOWN_CARDINALITY: None}
    cardinality = int(dataset.cardinality())
    return special.get(cardinality, cardinality)


@dataclass(frozen=True)
class Shares:
    """An iterable of `SplitBatch`, which ends when the longest share does.

    Attributes:
        strategy: The one that distributed the dataset.
        datasets: This worker's: one that its replicas take turns at, or one for each.
        spec: That of a batch, after `prepare`.
        length: The number of steps, as `length_of` gives it.
        prepare: Applied to each batch, with the position of its first row in this worker's share.
    """

    strategy: tf.distribute.Strategy
    datasets: list[tf.data.Dataset]
    spec: Tree
    length: float | None
    prepare: Callable[[Tree, int], Tree] = lambda batch, _: batch

    @classmethod
    def of(cls, distributed: tf.distribute.DistributedDataset) -> Self:
        strategy, datasets = internals.own_datasets(distributed)
        spec, turns = datasets[0].element_spec, len(own_replicas(strategy)) // len(datasets)
        own = str(spec), str(spec_of(spec)), [length_of(dataset) for dataset in datasets]
        exact, specs, lists = zip(*json_from_all(strategy, own), strict=True)
        if other := next((i for i, each in enumerate(specs) if each != specs[0]), None):
            raise ShareError(
                f"The workers' batches differ in shape or dtype: worker 0 has {specs[0]}, and "
                f"worker {other} has {specs[other]}. Make them alike, also for an empty share."
            )
        lengths = [length for each in lists for length in each]
        length = math.inf if math.inf in lengths else None
        if length is None and None not in lengths:
            length = math.ceil(max(lengths) / turns)
        return cls(strategy, datasets, spec if len(set(exact)) == 1 else spec_of(spec), length)

    def mapped(self, function: Callable[[Tree, int], Tree], spec: Tree) -> Self:
        """With `function` applied after `prepare`. Its results have `spec`."""
        return replace(self, spec=spec, prepare=lambda b, row: function(self.prepare(b, row), row))

    def require(self, strategy: tf.distribute.Strategy) -> None:
        """Refuse a model whose `strategy` has other replicas."""
        if strategy.num_replicas_in_sync != self.strategy.num_replicas_in_sync:
            raise ValueError(
                f"The dataset is distributed over {self.strategy.num_replicas_in_sync} replicas, "
                f"but the model has {strategy.num_replicas_in_sync}. Create or load the model "
                "inside the scope of the strategy that distributed the dataset."
            )

    def __iter__(self) -> Iterator[SplitBatch]:
        own, spec, batches = own_replicas(self.strategy), spec_of(self.spec), self._read()
        while True:
            sizes, parts, failure = np.zeros(self.strategy.num_replicas_in_sync, np.int64), {}, None
            try:
                for replica in own:
                    sizes[replica], batch = next(batches)
                    if sizes[replica] > 0:
                        parts[replica] = batch
            except Exception as error:
                if not has_several_workers(self.strategy):
                    raise
                sizes[own], failure = _FAILED, error
            sizes = summed(self.strategy, sizes)
            if (sizes == _FAILED).any():
                reasons = json_from_all(self.strategy, failure and str(failure))
                worker = int(np.argmax(sizes == _FAILED)) // len(own)
                raise ShareError(f"In worker {worker}'s share: {reasons[worker]}") from failure
            if (sizes == _ENDED).all():
                return
            if (sizes > 0).any():
                yield SplitBatch(self.strategy, spec, sizes.clip(0), parts)

    def _read(self) -> Iterator[tuple[int, Tree]]:
        """The rows and the batch for one of this worker's replicas after another, without end."""
        iterators, position = [iter(dataset) for dataset in self.datasets], 0
        while True:
            for iterator in iterators:
                batch = next(iterator, None)
                rows = _ENDED if batch is None else rows_of(batch)
                yield rows, self.prepare(batch, position) if rows > 0 else None
                position += max(rows, 0)

    def stand_in(self) -> tf.data.Dataset:
        """A dataset as long as this, which Keras accepts, and which `behind` turns back into it."""
        dataset = tf.data.Dataset.range(1).repeat(-1 if self.length == math.inf else self.length)
        if self.length is None:
            dataset = dataset.filter(tf.autograph.experimental.do_not_convert(lambda _: True))
        _behind[dataset] = self
        return dataset


def behind(dataset: tf.data.Dataset) -> tf.data.Dataset | Shares:
    """What `dataset` is a stand-in for, or else itself."""
    return _behind.get(dataset, dataset)


def opened(x: Any) -> Any:
    """A distributed dataset as `Shares`, or as a plain one for one replica. Else `x` itself."""
    if not isinstance(x, tf.distribute.DistributedDataset):
        return x
    strategy, datasets = internals.own_datasets(x)
    return Shares.of(x) if strategy.num_replicas_in_sync > 1 else datasets[0]


def for_keras(x: Any, strategy: tf.distribute.Strategy) -> Any:
    """`x` in a form that Keras's `fit`, `evaluate` and `predict` hand to a model's steps."""
    x = opened(x)
    x = x.stand_in() if isinstance(x, Shares) else x
    if isinstance(x, tf.data.Dataset) and x in _behind:
        _behind[x].require(strategy)
    return x
