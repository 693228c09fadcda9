"""Jobs whose results must not depend on the strategy. As a script, this is one of two workers."""

import os
import signal
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from sharing import shared_out, two_shares

import keras_shift as ks
from reference import SPARSE, fisher_model, flat, mlp, table

# At batch 32, the first has one odd batch and the second ends in one row, so a replica gets none.
FRAGMENTS = [(*table(rows, rows), np.linspace(0.5, 1.5, rows)) for rows in (27, 65)]
VALIDATION = table(33, 1)


def outcome(model, *histories):
    results = {"weights": flat(model.network.get_weights())}
    for number, history in enumerate(histories):
        results |= {f"{name} {number}": values for name, values in history.history.items()}
    if isinstance(model, ks.FisherModel):
        results |= {"fisher": flat(model.fisher_diagonal())}
    return results


def fragments_with_a_choice_of_strength(strategy, folder):
    keras.utils.set_random_seed(0)
    with strategy.scope():
        hidden = [
            layers.BatchNormalization(synchronized=True),
            layers.Dense(4, "tanh", activity_regularizer="l2"),
            ks.layers.AdaptiveNormalization(prior_size=4),
        ]
        model = fisher_model(
            mlp(hidden=hidden),
            optimizer=keras.optimizers.SGD(0.1, momentum=0.9),
            compile={"metrics": ["accuracy"]},
            structure="kronecker",
            seed=0,
        )
    histories = model.fit_fragments(
        FRAGMENTS, 2, 32, validation_data=VALIDATION, strengths=(0.1, 10), verbose=0
    )
    return outcome(model, *histories) | {
        "strength": histories[-1].strength,
        "scores": list(histories[-1].strength_scores.values()),
        "evaluate": model.evaluate(*VALIDATION, verbose=0),
        "predict": model.predict(VALIDATION[0], verbose=0),
    }


def fit_and_consolidate_with_an_odd_batch(strategy, folder):
    with strategy.scope():
        model = fisher_model(
            mlp(hidden=[layers.PReLU(), layers.ActivityRegularization(0.01)]),
            optimizer=keras.optimizers.Adam(0.02, global_clipnorm=0.5),
            structure="full",
            trace_strength=0.05,
        )
    x, y, _ = FRAGMENTS[0]
    model.consolidate(x, y, class_weight={0: 2.0}, batch_size=13)
    callbacks = [
        keras.callbacks.LearningRateScheduler(lambda epoch: 0.02 / (1 + epoch)),
        keras.callbacks.ModelCheckpoint(folder / "checkpoint.keras"),
    ]
    dataset = tf.data.Dataset.from_tensor_slices(FRAGMENTS[1]).batch(7)
    history = model.fit(
        dataset, epochs=2, validation_data=VALIDATION, callbacks=callbacks, verbose=0
    )
    saved = keras.saving.load_model(folder / "checkpoint.keras")  # outside the strategy
    return outcome(model, history) | {"penalty": [model.penalty(), saved.penalty()]}


def a_plain_network_with_masks_and_two_outputs(strategy, folder):
    rng = np.random.default_rng(0)
    tokens = rng.integers(1, 5, (65, 4)) * (np.arange(4) < rng.integers(1, 5, (65, 1)))
    y = {"tags": rng.integers(3, size=(65, 4)), "size": rng.normal(size=65)}
    keras.utils.set_random_seed(0)
    with strategy.scope():
        inputs = keras.Input((4,), dtype="int32")
        embedded = layers.Embedding(5, 3, mask_zero=True)(inputs)
        tags = layers.Dense(3, kernel_regularizer="l2", name="tags")(embedded)
        size = layers.Dense(1, name="size")(layers.GlobalAveragePooling1D()(embedded))
        model = ks.DistributedModel(keras.Model(inputs, [tags, size]))
        model.compile(
            keras.optimizers.SGD(0.5), {"tags": SPARSE, "size": "mse"}, steps_per_execution=2
        )
    return outcome(model, model.fit(tokens, y, epochs=2, shuffle=False, verbose=0))


def each_row_once_in_a_shuffled_epoch(strategy, folder):
    with strategy.scope():
        counter = layers.Dense(1, use_bias=False, kernel_initializer="zeros")
        model = ks.DistributedModel(keras.Sequential([keras.Input((20,)), counter]))
        model.compile(keras.optimizers.SGD(4.0), lambda _, y_pred: -y_pred)
    keras.utils.set_random_seed(os.getpid())  # as workers differ when nobody seeds them
    model.fit(np.eye(20), np.zeros(20), batch_size=4, epochs=2, verbose=0)
    return outcome(model)


def dynamic_weighting(strategy, folder):
    with strategy.scope():
        model = ks.DIWModel(mlp(), seed=0)
        model.compile(keras.optimizers.SGD(0.1), SPARSE)
    histories = model.fit_fragments(FRAGMENTS, 2, 32, target_data=VALIDATION, verbose=0)
    return outcome(model, *histories)


def rehearsal(strategy, folder):
    with strategy.scope():
        hidden = [ks.layers.AdaptiveNormalization(adaptive=False)]
        model = fisher_model(mlp(hidden=hidden), rehearsal="moments", strength=2, seed=0)
    histories = model.fit_fragments(FRAGMENTS, 2, 32, verbose=0)
    return outcome(model, *histories) | {"draws": model.draw(5)[0]}


def merging_and_a_new_class(strategy, folder):
    with strategy.scope():
        start = fisher_model(mlp(), optimizer="sgd", rehearsal="moments", seed=0)
    sites = [start.copy() for _ in FRAGMENTS]
    for site, fragment in zip(sites, FRAGMENTS, strict=True):
        site.fit_fragments([fragment], 2, 32, verbose=0)
    model = ks.add_classes(ks.merge(sites, verbose=0), 1)
    assert model.distribute_strategy.num_replicas_in_sync == strategy.num_replicas_in_sync
    x, y = VALIDATION
    return outcome(model, *model.fit_fragments([(x, y + 1)], 2, 32, verbose=0))


def unequal_shares(strategy, folder):
    """A share that ends six steps early, an empty one on the chief, and two of unknown length."""
    with strategy.scope():
        hidden = [layers.BatchNormalization(synchronized=True)]
        model = fisher_model(mlp(hidden=hidden), optimizer="sgd", rehearsal="moments", seed=0)
    start, (x, y) = model.network.get_weights(), table(87)

    def learn(labels):
        model.reset()
        model.network.set_weights(start)
        fragments = [
            shared_out(strategy, (x[:35], labels[:35]), 29),
            shared_out(strategy, (x[35:56], labels[35:56]), 0),
            shared_out(strategy, (x[56:], labels[56:]), 9, is_sized=False),
        ]
        return model.fit_fragments(
            fragments, 2, validation_data=validation, backup_dir=folder / "shares", verbose=0
        )

    validation = shared_out(strategy, VALIDATION, 4)
    results = outcome(model, *learn(y))
    learn(y)  # from the backup
    with pytest.raises(ValueError, match="other data"):
        learn(np.where(np.arange(87) == 34, (y + 1) % 3, y))  # a row of the second worker's
    learn(y)
    faulty = shared_out(strategy, (x, np.where(np.arange(87) == 86, 3, y)), 80)
    with pytest.raises(ValueError, match="has the label 3"):
        model.fit(faulty, verbose=0)
    return results | {
        "resumed": flat(model.network.get_weights()),
        "rows": model.contents().rows,
        "draws": model.draw(20)[0],
        "evaluate": model.evaluate(validation, verbose=0),
    }


def samples_of_shares(strategy, folder):
    """What is chosen at random is the same, from sequences whose lengths differ between workers."""
    keras.utils.set_random_seed(0)
    with strategy.scope():
        network = keras.Sequential([keras.Input((None, 4)), layers.Dense(3)])
        tagger = fisher_model(network, estimator="exact", seed=0)
        model = fisher_model(estimator="sampled", rehearsal="rows", rehearsal_size=9, seed=0)
        weighting = ks.DIWModel(mlp(), seed=0, warmup_epochs=0)
        weighting.compile(keras.optimizers.SGD(0.1), SPARSE)
    x, y = table(42)
    short, long = ((x.reshape(-1, steps, 4), y.reshape(-1, steps)) for steps in (2, 3))
    spec = tf.TensorSpec([None, None, 4]), tf.TensorSpec([None, None], tf.int64)
    shares = [
        tf.data.Dataset.from_generator(lambda b=b: [b], output_signature=spec)
        for b in (short, long)
    ]
    is_split = strategy.num_replicas_in_sync > 1
    tagger.consolidate(
        two_shares(strategy, *shares) if is_split else shares[0].concatenate(shares[1])
    )
    data = shared_out(strategy, (x, y), 13)
    model.consolidate(data, class_weight={0: 2.0}, batch_size=3)
    model.consolidate(data, max_examples=11)
    history = model.fit(data, class_weight={1: 0.5}, validation_data=data, verbose=0)
    weighting.fit(data, target_data=shared_out(strategy, VALIDATION, 30), verbose=0)
    return outcome(model, history) | {
        "draws": model.draw(20)[0],
        "predict": model.predict(shared_out(strategy, x, 13), verbose=0),
        "tagger": flat(tagger.fisher_diagonal()),
        "weighting": flat(weighting.network.get_weights()),
    }


def a_frozen_body_that_then_trains(strategy, folder):
    keras.utils.set_random_seed(0)
    with strategy.scope():
        body = layers.Dense(6, "tanh", trainable=False)
        network = keras.Sequential([keras.Input((4,)), body, layers.Dense(3)])
        model = fisher_model(network, optimizer="sgd", rehearsal="moments", seed=0)
    model.fit_fragments([shared_out(strategy, table(90), 50)], 2, verbose=0)
    assert model.contents().rehearsal_at == body.name
    body.trainable = True
    with strategy.scope():
        model.compile("sgd", SPARSE)
    model.fit_fragments([table(70, 2)], 2, 32, verbose=0)
    # Adam's thousand steps on the head magnify rounding, so the head is judged by its answers.
    classes = model.predict(VALIDATION[0], verbose=0).argmax(1)
    return {"body": flat(body.get_weights()), "draws": model.draw(5)[0], "classes": classes}


JOBS = {
    job.__name__: job
    for job in (
        fragments_with_a_choice_of_strength,
        fit_and_consolidate_with_an_odd_batch,
        a_plain_network_with_masks_and_two_outputs,
        each_row_once_in_a_shuffled_epoch,
        dynamic_weighting,
        rehearsal,
        merging_and_a_new_class,
        unequal_shares,
        samples_of_shares,
        a_frozen_body_that_then_trains,
    )
}


def backed_up(strategy, folder, dies=False):
    """Three fragments, with dropout and sampled labels. Also returns the epochs that it trained."""
    keras.utils.set_random_seed(0)
    with strategy.scope():
        hidden = [layers.BatchNormalization(), layers.Dropout(0.3)]
        model = fisher_model(mlp(hidden=hidden), estimator="sampled", seed=1)
    epochs = []

    def count(epoch, logs):
        epochs.append(epoch)
        if dies and len(epochs) == 3:  # halfway through the second fragment
            os.kill(os.getpid(), signal.SIGKILL)

    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=count)]
    fragments = [*FRAGMENTS, (*VALIDATION, np.ones(33))]
    histories = model.fit_fragments(fragments, 2, backup_dir=folder, callbacks=callbacks, verbose=0)
    return model, outcome(model, *histories) | {"epochs": len(epochs)}


def work(folder, stage, names):
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    index = strategy.cluster_resolver.task_id
    own = folder / f"worker-{index}"  # machines need not share a disk
    own.mkdir(exist_ok=True)
    if stage == "first":
        for name in names:
            np.savez(own / name, **JOBS[name](strategy, own))
        np.savez(own / "unbroken", **backed_up(strategy, None)[1])
        backed_up(strategy, own / "backup", dies=index == 1)
    else:
        model, results = backed_up(strategy, own / "backup")
        np.savez(own / "resumed", **results)
        if index == 0:
            model.save(folder / "by-the-chief-alone.keras")
    strategy.reduce("SUM", strategy.run(lambda: tf.ones(())), axis=None)  # leave together


if __name__ == "__main__":
    work(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
