"""Datasets that two replicas share unequally, and the same global batches for one replica."""

import keras
import numpy as np
import tensorflow as tf

REPLICA_BATCH = 4
_ONE_EACH = tf.distribute.InputOptions(
    experimental_fetch_to_device=False,
    experimental_replication_mode=tf.distribute.InputReplicationMode.PER_REPLICA,
)


def two_shares(strategy, *datasets):
    """One dataset for each of two workers, or of two replicas in one process."""
    options = None
    if isinstance(strategy, tf.distribute.MirroredStrategy):
        # TensorFlow keeps this option in the strategy for good, so use one that is thrown away.
        strategy = tf.distribute.MirroredStrategy(strategy.extended.worker_devices)
        options = _ONE_EACH
    return strategy.distribute_datasets_from_function(
        lambda context: datasets[context.input_pipeline_id], options
    )


def shared_out(strategy, arrays, first, is_sized=True):
    """The first share has the `first` rows, and the second has the rest."""
    rows = np.arange(len(keras.tree.flatten(arrays)[0]))

    def dataset(chosen):
        whole = tf.data.Dataset.from_tensor_slices(
            tf.nest.map_structure(lambda a: a[chosen], arrays)
        )
        return whole if is_sized else whole.filter(lambda *_: True)

    if strategy.num_replicas_in_sync > 1:
        shares = (dataset(part).batch(REPLICA_BATCH) for part in np.split(rows, [first]))
        return two_shares(strategy, *shares)
    steps = np.where(rows < first, rows, rows - first) // REPLICA_BATCH
    batches = [dataset(rows[steps == step]).batch(len(rows)) for step in np.unique(steps)]
    joined = batches[0]
    for batch in batches[1:]:
        joined = joined.concatenate(batch)
    return strategy.distribute_datasets_from_function(lambda _: joined)
