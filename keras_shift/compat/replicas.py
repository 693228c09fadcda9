"""How a global batch is shared between the replicas of a `tf.distribute` strategy.

Every function here also works without a strategy, where there is one replica.

A batch is cut into contiguous, nearly equal parts. A batch with fewer rows than there are replicas
is instead copied to all of them, because layers such as BatchNormalization turn an empty batch
into NaN. `total`, `gather` and `own` allow for the copies, so each row counts once.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from ..aliases import Tree
from . import internals
from .specs import map_arrays

# Each replica traces its step in a thread of its own.
_replica = threading.local()


def count() -> int:
    """The number of replicas that run the current step: 1 outside `strategy.run`."""
    context = tf.distribute.get_replica_context()
    return 1 if context is None else context.num_replicas_in_sync


def first_copy(weight: keras.Variable) -> tf.Variable:
    """The variable that is read outside `strategy.run`. A tape can watch it in a scope too."""
    return tf.distribute.get_strategy().experimental_local_results(weight.value)[0]


def rows(batch: Tree) -> tf.Tensor:
    """The number of rows in a nested structure of tensors."""
    first = next(leaf for leaf in keras.tree.flatten(batch) if leaf is not None)
    if isinstance(first, tf.RaggedTensor):
        return first.nrows(tf.int32)
    return tf.shape(first)[0]


def cut(batch: Tree, start: Any, stop: Any) -> Tree:
    """Rows `start` to `stop` of a nested structure of tensors, with their masks and logits."""

    def cut_leaf(leaf: Any) -> Any:
        if leaf is None:
            return None
        if isinstance(leaf, tf.SparseTensor):
            corner = tf.one_hot(0, leaf.shape.rank, dtype=tf.int64) * tf.cast(start, tf.int64)
            size = tf.concat([[tf.cast(stop - start, tf.int64)], leaf.dense_shape[1:]], 0)
            part = tf.sparse.slice(leaf, corner, size)
            part.set_shape([None, *leaf.shape[1:]])
            return part
        part = leaf[start:stop]
        if (mask := internals.mask_of(leaf)) is not None:
            internals.set_mask(part, mask[start:stop])
        if (logits := internals.logits_of(leaf)) is not None:
            internals.set_logits(part, logits[start:stop])
        return part

    return keras.tree.map_structure(cut_leaf, batch)


def take(batch: Tree, chosen: np.ndarray) -> Tree:
    """The rows `chosen` of a nested structure of arrays or tensors."""

    def take_leaf(leaf: Any) -> Any:
        if isinstance(leaf, tf.SparseTensor):
            return tf.sparse.concat(0, [cut(leaf, row, row + 1) for row in chosen])
        return leaf[chosen] if isinstance(leaf, np.ndarray) else tf.gather(leaf, chosen)

    return map_arrays(take_leaf, batch)


class Parts(NamedTuple):
    """A global batch that is cut already: for each of this worker's replicas, its rows."""

    batches: tuple[Tree, ...]
    is_spare: Any


def run(strategy: tf.distribute.Strategy, step: Callable[..., Any], batch: Tree, *rest: Any) -> Any:
    """Run `step(rows, *rest)` on each replica's rows of a global `batch`, which may be `Parts`.

    The step must give every replica the same result, which is returned.
    """
    replicas = strategy.num_replicas_in_sync
    if replicas == 1:
        return strategy.run(tf.autograph.experimental.do_not_convert(step), args=(batch, *rest))

    def part(context: Any) -> tuple[Tree, tf.Tensor]:
        replica = context.replica_id_in_sync_group
        if isinstance(batch, Parts):
            position = replica % len(batch.batches)
            return batch.batches[position], batch.is_spare[position]
        size = rows(batch)
        copied = size < replicas
        start = tf.where(copied, 0, size * replica // replicas)
        stop = tf.where(copied, size, size * (replica + 1) // replicas)
        return cut(batch, start, stop), copied & (replica > 0)

    @tf.autograph.experimental.do_not_convert
    def replica_step(part: Tree, is_spare: tf.Tensor) -> Any:
        with holding(is_spare):
            return step(part, *rest)

    parts = strategy.experimental_distribute_values_from_function(part)
    return strategy.experimental_local_results(strategy.run(replica_step, args=parts))[0]


@contextlib.contextmanager
def holding(is_spare: tf.Tensor) -> Iterator[None]:
    """Tell the code in this block whether this replica's rows are a copy of another replica's."""
    _replica.is_spare = is_spare
    try:
        yield
    finally:
        del _replica.is_spare


def own(batch: Tree) -> Tree:
    """The rows of `batch` that this replica answers for: all of them, or none of a spare copy."""
    if not hasattr(_replica, "is_spare"):
        return batch
    return cut(batch, 0, tf.where(_replica.is_spare, 0, rows(batch)))


def total(value: tf.Tensor) -> tf.Tensor:
    """Turn a sum over this replica's rows into the sum over the global batch. Differentiable."""
    if count() == 1:
        return value
    value = tf.convert_to_tensor(value)
    if value.dtype.is_integer:  # workers with GPUs refuse int32, and lack a kernel for int64
        return tf.cast(total(tf.cast(value, tf.float64)), value.dtype)
    if hasattr(_replica, "is_spare"):
        value = value * tf.cast(~_replica.is_spare, value.dtype)
    return tf.distribute.get_replica_context().all_reduce("SUM", value)


def gather(value: tf.Tensor) -> tf.Tensor:
    """Turn one value per row of this replica into one per row of the global batch, in order."""
    if count() == 1:
        return value
    context = tf.distribute.get_replica_context()
    if value.dtype == tf.bfloat16:  # which the collective does not take
        return tf.cast(context.all_gather(tf.cast(own(value), tf.float32), axis=0), value.dtype)
    return context.all_gather(own(value), axis=0)


def local(value: tf.Tensor, like: Tree) -> tf.Tensor:
    """Undo `gather`: the part of `value` that belongs to this replica's rows, `like`."""
    if count() == 1:
        return value
    context = tf.distribute.get_replica_context()
    sizes = context.all_gather(rows(own(like))[None], axis=0)
    start = tf.reduce_sum(sizes[: context.replica_id_in_sync_group])
    start = tf.minimum(start, tf.shape(value)[0] - rows(like))  # a spare copy holds every row
    return value[start : start + rows(like)]


def part_of(values: tf.Tensor, like: Tree) -> tf.Tensor:
    """This replica's part of `values`, which all replicas hold: all of it, if `like` is copied."""
    if count() == 1:
        return values
    size = tf.shape(values)[0]
    replica = tf.distribute.get_replica_context().replica_id_in_sync_group
    copied = total(tf.cast(rows(like), tf.float32)) < count()
    start = tf.where(copied, 0, size * replica // count())
    return values[start : tf.where(copied, size, size * (replica + 1) // count())]


def share(batch: Tree) -> tf.Tensor:
    """This replica's fraction of the global batch's rows: 0 for a spare copy."""
    return tf.cast(rows(own(batch)), tf.float32) / total(tf.cast(rows(batch), tf.float32))
