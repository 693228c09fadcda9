"""What Keras's `fit`, `evaluate` and `predict` need in order to work under any strategy."""

import concurrent.futures
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf

from ..states import decoded, encoded
from . import internals, replicas

T = TypeVar("T")


class WholeBatches:
    """A strategy that leaves datasets alone, so that Keras hands over whole global batches.

    `replicas.run` then cuts each batch, and the same rows make a batch however many replicas
    there are.
    """

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self._strategy = strategy

    def __getattr__(self, name: str) -> Any:
        return getattr(self._strategy, name)

    def experimental_distribute_dataset(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
        return dataset


def step_function(model: keras.Model, step: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A `train_function` or `test_function` for several replicas.

    Keras's own puts `steps_per_execution` steps in one graph loop, which fails across devices.
    """
    run = on_replicas(model, step)

    def execute(iterator: Iterator[Any]) -> Any:
        logs = run(next(iterator))
        for batch in itertools.islice(iterator, model.steps_per_execution - 1):
            logs = run(batch)
        return logs

    return execute


def predict_function(model: keras.Model) -> Callable[[Any], Any]:
    """A `predict_function` for several replicas."""
    run = on_replicas(
        model, lambda batch: keras.tree.map_structure(replicas.gather, model.predict_step(batch))
    )

    def predict(batches: Sequence[Any]) -> Any:
        if not model.built:  # a replica cannot create variables while it is traced
            x = keras.utils.unpack_x_y_sample_weight(batches[0])[0]
            with model.distribute_strategy.scope():
                model(
                    keras.tree.map_structure(
                        lambda v: keras.KerasTensor((None, *v.shape[1:]), v.dtype), x
                    )
                )
        return keras.tree.map_structure(lambda *parts: tf.concat(parts, 0), *map(run, batches))

    return predict


def on_replicas(
    model: keras.Model, step: Callable[[Any], Any], spec: Any = None
) -> Callable[[Any], Any]:
    """`step` as a traced function of a global batch, whose shapes and dtypes `spec` may give."""

    def run(batch: Any) -> Any:
        with internals.losses_per_thread(model):
            return replicas.run(model.distribute_strategy, step, batch)

    def without_absent(leaf: Any) -> Any:  # how a dataset carries None
        return None if isinstance(leaf, tf.experimental.Optional) else leaf

    traced = run
    if not model.run_eagerly:
        traced = tf.function(run, spec and [spec], reduce_retracing=True, autograph=False)
    return lambda batch: traced(keras.tree.map_structure(without_absent, batch))


def for_optimizer(optimizer: keras.Optimizer, gradients: list[Any]) -> list[Any]:
    """Make the optimizer decide on the global gradient where Keras looks at one replica's."""
    if replicas.count() == 1:
        return gradients
    context = tf.distribute.get_replica_context()
    present = [g for g in gradients if g is not None]
    inner = internals.inner_optimizer(optimizer)
    if inner.clipnorm or inner.global_clipnorm or inner.clipvalue:
        # Clipping comes before the sum over replicas, so give one replica the sum.
        is_first = context.replica_id_in_sync_group == 0
        sums = context.all_reduce("SUM", [tf.convert_to_tensor(g) for g in present])
        present = [g * tf.cast(is_first, g.dtype) for g in sums]
    elif inner is not optimizer:
        # Loss scaling must skip the step on all replicas if it overflowed on any.
        zero_or_nan = sum(tf.reduce_sum(getattr(g, "values", g)) * 0 for g in present)
        present[-1] = tf.convert_to_tensor(present[-1]) + context.all_reduce("SUM", zero_or_nan)
    changed = iter(present)
    return [None if g is None else next(changed) for g in gradients]


def on_one_device(work: Callable[[], T]) -> T:
    """Do `work` outside any `tf.distribute` scope, which belongs to the thread that entered it."""
    if not tf.distribute.has_strategy():
        return work()
    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        return executor.submit(work).result()


def scope_of(model: keras.Model) -> Any:
    """The scope in which to make a copy of `model`: the caller's if there is one, else its own."""
    if tf.distribute.has_strategy():
        return tf.distribute.get_strategy().scope()
    return model.distribute_strategy.scope()


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Whether this process is the one that writes files."""
    resolver = strategy.cluster_resolver
    if resolver is None or resolver.task_type in (None, "chief"):
        return True
    return resolver.task_id == 0 and "chief" not in resolver.cluster_spec().jobs


def has_several_workers(strategy: tf.distribute.Strategy) -> bool:
    count = strategy.num_replicas_in_sync
    return count > 1 and count > len(strategy.extended.worker_devices)


def from_chief(strategy: tf.distribute.Strategy, values: Sequence[Any]) -> list[np.ndarray]:
    """The first replica's `values` (arrays or variables), on every worker."""
    # Reading a mirrored variable from outside the replicas gives this worker's first copy.
    arrays = [np.array(value) for value in values]
    if not has_several_workers(strategy) or not arrays:
        return arrays
    # As bytes, since collectives cover few dtypes. The other replicas add zeros.
    data = b"".join(array.tobytes() for array in arrays)
    words = np.frombuffer(data + bytes(-len(data) % 8), np.int64)
    parts = strategy.experimental_distribute_values_from_function(
        lambda context: tf.constant(words * (context.replica_id_in_sync_group == 0))
    )
    data = strategy.reduce("SUM", parts, axis=None).numpy().tobytes()
    starts = itertools.accumulate((array.nbytes for array in arrays), initial=0)
    return [
        np.frombuffer(data, array.dtype, array.size, start).reshape(array.shape)
        for array, start in zip(arrays, starts, strict=False)
    ]


def json_from_chief(strategy: tf.distribute.Strategy, value: Any) -> Any:
    """The chief's `value`, which JSON can hold, on every worker."""
    text = encoded(value)
    (size,) = from_chief(strategy, [np.int64(len(text))])
    return decoded(from_chief(strategy, [np.resize(text, int(size))])[0])
