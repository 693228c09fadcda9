"""A global batch of which each worker holds only the rows that it has read."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import keras
import numpy as np
import tensorflow as tf

from ..aliases import Tree
from . import replicas
from .replicas import Parts
from .specs import as_tensors, spec_of
from .workers import from_all, own_replicas


@dataclass(frozen=True)
class SplitBatch:
    """The replicas' batches of one step. Its rows are theirs, in the order of the replicas.

    Attributes:
        strategy: That of the replicas.
        spec: Fits every part of every step, so that all workers trace at the same steps. Workers
            that did not would wait for each other for ever.
        sizes: The rows of each replica of the cluster.
        parts: By replica, the batches that this worker holds. None is empty.
    """

    strategy: tf.distribute.Strategy
    spec: Tree
    sizes: np.ndarray
    parts: dict[int, Tree]

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes

    def take(self, rows: np.ndarray) -> Self:
        """The `rows`, which rise. They stay where they are."""
        groups = np.split(rows, np.searchsorted(rows, self.starts[1:]))
        parts = {
            replica: replicas.take(part, groups[replica] - self.starts[replica])
            for replica, part in self.parts.items()
            if len(groups[replica])
        }
        return replace(self, sizes=np.array([len(group) for group in groups]), parts=parts)

    def pieces(self, most: int) -> Iterator[Self]:
        """Batches of about `most` rows, each with some rows of every replica."""
        count = min(math.ceil(self.sizes.sum() / most), self.sizes.max())
        for piece in range(count):
            starts, stops = (self.sizes * each // count for each in (piece, piece + 1))
            parts = {
                replica: replicas.cut(part, starts[replica], stops[replica])
                for replica, part in self.parts.items()
                if starts[replica] < stops[replica]
            }
            yield replace(self, sizes=stops - starts, parts=parts)

    def numbered(self, first: int) -> Self:
        """With each part paired with its rows' numbers."""
        parts = {
            replica: (part, first + self.starts[replica] + np.arange(self.sizes[replica]))
            for replica, part in self.parts.items()
        }
        return replace(self, spec=(self.spec, tf.TensorSpec([None], tf.int64)), parts=parts)

    def gathered(self) -> list[Tree]:
        """All rows, on every worker. They make several batches only if their shapes differ."""
        own = [
            leaf
            for part in self.parts.values()
            for leaf in tf.nest.flatten(part, expand_composites=True)
            if leaf is not None
        ]
        received = itertools.chain(*from_all(self.strategy, own))

        def rebuilt(spec: tf.TypeSpec) -> Tree:
            if isinstance(spec, tf.TensorSpec):
                return next(received)
            return tf.nest.map_structure(
                lambda part: tf.constant(next(received), part.dtype), spec, expand_composites=True
            )

        parts = [
            tf.nest.map_structure(lambda spec: spec and rebuilt(spec), self.spec)
            for size in self.sizes
            if size
        ]
        return [_joined(list(alike)) for _, alike in itertools.groupby(parts, _dense_shapes)]

    def for_replicas(self) -> Parts:
        """What this worker's replicas are to run on. Rows travel only if some replica has none."""
        own, count = own_replicas(self.strategy), len(self.sizes)
        if self.sizes.all():
            return Parts(tuple(self.parts[replica] for replica in own), np.zeros(len(own), bool))
        batches = self.gathered()
        if self.sizes.sum() >= count:
            batches = _spread(batches, count)
        copies = tuple(batches[replica % len(batches)] for replica in own)
        return Parts(copies, np.array(own) >= len(batches))


def _dense_shapes(batch: Tree) -> list[tuple[int, ...]]:
    return [leaf.shape[1:] for leaf in keras.tree.flatten(batch) if isinstance(leaf, np.ndarray)]


def _joined(batches: list[Tree]) -> Tree:
    def join(*leaves: Tree) -> Tree:
        if isinstance(leaves[0], tf.SparseTensor):
            return tf.sparse.concat(0, list(leaves), expand_nonconcat_dims=True)
        if isinstance(leaves[0], tf.RaggedTensor):
            return tf.concat(list(leaves), 0)
        return None if leaves[0] is None else np.concatenate(leaves)

    return keras.tree.map_structure(join, *batches)


def _spread(batches: list[Tree], count: int) -> list[Tree]:
    """The same rows in `count` batches, as even as they can be without joining any."""
    sizes = np.array([rows_of(batch) for batch in batches])
    cuts = np.ones(len(batches), int)
    while cuts.sum() < count:
        cuts[np.argmax(sizes / cuts)] += 1
    return [
        replicas.cut(batch, size * piece // pieces, size * (piece + 1) // pieces)
        for batch, size, pieces in zip(batches, sizes, cuts, strict=True)
        for piece in range(pieces)
    ]


# For a batch that may or may not be split


def rows_of(batch: Tree | SplitBatch) -> int:
    return int(batch.sizes.sum() if isinstance(batch, SplitBatch) else replicas.rows(batch))


def taken(batch: Tree | SplitBatch, rows: np.ndarray) -> Tree | SplitBatch:
    return batch.take(rows) if isinstance(batch, SplitBatch) else replicas.take(batch, rows)


def gathered(batches: Iterable[Tree | SplitBatch]) -> list[Tree]:
    """The batches' rows on every worker, so they should be few."""
    lists = (batch.gathered() if isinstance(batch, SplitBatch) else [batch] for batch in batches)
    return list(itertools.chain.from_iterable(lists))


def for_tracing(batch: Tree | SplitBatch) -> tuple[Tree, Tree]:
    """`batch` as the tensors that `replicas.run` takes, and the spec to trace that for."""
    if not isinstance(batch, SplitBatch):
        tensors = as_tensors(batch)
        return tensors, spec_of(tensors)
    parts = batch.for_replicas()
    spec = Parts((batch.spec,) * len(parts.batches), tf.TensorSpec([None], tf.bool))
    return as_tensors(parts), spec
