"""Callbacks and learning rates, from one fragment to the next."""

import warnings

import keras
import numpy as np
import pandas as pd
import pytest
from keras.callbacks import CSVLogger, LearningRateScheduler, ModelCheckpoint, ReduceLROnPlateau
from keras.optimizers import Adam, schedules

from reference import fisher_model, flat, penalty_after, table

FRAGMENTS = [table(64, seed) for seed in range(2)]
MOVE = np.linspace(-1, 1, 43)


def test_what_a_callback_did_to_the_rate_is_undone():
    model = fisher_model(optimizer=Adam(0.02))
    plateau = ReduceLROnPlateau("loss", patience=1, min_delta=9)
    histories = model.fit_fragments(FRAGMENTS, 3, callbacks=[plateau], verbose=0)
    for history in histories:  # the second is not held to the first's best loss
        assert history.history["learning_rate"] == pytest.approx([0.02, 0.02, 0.002])

    halving = LearningRateScheduler(lambda _, rate: rate / 2)
    for end in (model.reset, lambda: model.consolidate(*FRAGMENTS[0])):
        for _ in range(2):
            model.fit(*FRAGMENTS[0], callbacks=[halving], verbose=0)
        assert float(model.optimizer.learning_rate) == pytest.approx(0.005)
        end()
        assert float(model.optimizer.learning_rate) == pytest.approx(0.02)

    model.fit(*FRAGMENTS[0], callbacks=[halving], verbose=0)
    model.optimizer.learning_rate = 0.3  # the user's own choice stands
    model.reset()
    assert float(model.optimizer.learning_rate) == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("schedule", "is_spent"),
    [
        (schedules.CosineDecay(0.01, 6), True),
        (schedules.PolynomialDecay(0.01, 6, 0.001), True),
        (schedules.ExponentialDecay(0.01, 1, 0.1), True),
        (schedules.CosineDecay(0.01, 7), True),
        (schedules.CosineDecay(0.01, 12), False),
        (schedules.CosineDecayRestarts(0.01, 6), False),
    ],
)
def test_a_schedule_that_has_run_out_is_named(schedule, is_spent):
    model = fisher_model(optimizer=Adam(schedule))
    model.consolidate(*FRAGMENTS[0], max_examples=1)
    model.optimizer.iterations.assign(6)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit_fragments(FRAGMENTS[:1], 3, verbose=0)
    said = [str(each.message) for each in caught if "restart_optimizer" in str(each.message)]
    assert [type(schedule).__name__ in text for text in said] == [True] * is_spent


@pytest.mark.filterwarnings("error::UserWarning")
def test_restart_optimizer_equals_a_new_optimizer_for_each_fragment():
    def optimizer():
        return Adam(schedules.CosineDecay(0.01, 6))

    restarted, recompiled = (fisher_model(optimizer=optimizer(), seed=0) for _ in range(2))
    restarted.fit_fragments(FRAGMENTS, 3, restart_optimizer=True, verbose=0)
    for fragment in FRAGMENTS:
        recompiled.compile(optimizer(), recompiled.loss)
        recompiled.fit_fragments([fragment], 3, verbose=0)
    np.testing.assert_array_equal(*(flat(m.network.get_weights()) for m in (restarted, recompiled)))


def test_checkpoints_end_with_the_fragments_fisher_and_logs_keep_every_epoch(tmp_path):
    model, first_epochs = fisher_model(), []

    def score(epoch, logs):  # each fragment's first epoch is its best, and the first's is better
        first_epochs.extend([model.network.get_weights()] * (epoch == 0))
        logs["score"] = epoch + len(first_epochs)

    callbacks = [
        keras.callbacks.LambdaCallback(on_epoch_end=score),
        ModelCheckpoint(tmp_path / "last-{epoch}.keras"),
        ModelCheckpoint(tmp_path / "last.weights.h5", save_weights_only=True, save_freq=3),
        ModelCheckpoint(tmp_path / "best.keras", "score", save_best_only=True, mode="min"),
        CSVLogger(tmp_path / "log.csv"),
    ]
    model.fit_fragments(FRAGMENTS, 2, callbacks=callbacks, verbose=0)
    assert pd.read_csv(tmp_path / "log.csv")["epoch"].tolist() == [0, 1, 0, 1]

    last, best = (keras.saving.load_model(tmp_path / f"{n}.keras") for n in ("last-2", "best"))
    assert penalty_after(last, MOVE) == penalty_after(model, MOVE)
    assert (best.memory().posterior.fragments, float(best.penalty())) == (2, 0)
    np.testing.assert_array_equal(flat(best.network.get_weights()), flat(first_epochs[1]))
    best.load_weights(tmp_path / "last.weights.h5")
    assert penalty_after(best, MOVE) == penalty_after(model, MOVE)


def test_the_rate_is_undone_when_the_best_checkpoint_is_not_the_last_epoch(tmp_path):
    model = fisher_model(optimizer=Adam(0.02))
    callbacks = [
        LearningRateScheduler(lambda _, rate: rate / 2),
        ModelCheckpoint(tmp_path / "best.keras", "learning_rate", save_best_only=True, mode="max"),
    ]
    model.fit_fragments(FRAGMENTS, 2, callbacks=callbacks, verbose=0)
    for each in (model, keras.saving.load_model(tmp_path / "best.keras")):
        assert float(each.optimizer.learning_rate) == pytest.approx(0.02)


def test_a_schedule_of_the_users_is_restarted_and_copied():
    class WarmUp(schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.01 * keras.ops.cast(step, "float32")

    model = fisher_model(optimizer=keras.optimizers.LossScaleOptimizer(Adam(WarmUp())))
    model.fit_fragments(FRAGMENTS, restart_optimizer=True, verbose=0)
    assert float(model.optimizer.learning_rate) == pytest.approx(0.02)
    assert float(model.copy().optimizer.learning_rate) == 0
