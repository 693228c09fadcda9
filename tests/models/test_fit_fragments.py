"""`fit_fragments`: the compiled loop, streaming, rounds, strengths and backups."""

import gc
import weakref
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import keras_shift as ks
from reference import SPARSE, assert_same_weights, fisher_model, flat, mlp, state, table

FRAGMENTS = [table(rows, seed) for seed, rows in enumerate((64, 27, 65))]
VALIDATION = table(40, 9)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_the_compiled_loop_equals_fit_and_consolidate(jit_compile):
    def make():
        compile = {"jit_compile": jit_compile, "metrics": ["accuracy"]}
        return fisher_model(mlp(hidden=[layers.BatchNormalization()]), compile=compile)

    options = {"epochs": 3, "shuffle": False, "validation_data": VALIDATION, "verbose": 0}
    looped, manual = make(), make()
    histories = looped.fit_fragments(FRAGMENTS[:2], **options)
    for history, (x, y) in zip(histories, FRAGMENTS[:2], strict=True):
        expected = manual.fit(x, y, **options).history
        manual.consolidate(x, y)
        assert history.history == {k: pytest.approx(v, abs=1e-5) for k, v in expected.items()}
    assert_same_weights(looped, manual, atol=1e-5)


def test_callbacks_do_not_change_the_batches_and_the_seed_does():
    model = fisher_model(mlp(hidden=[layers.Dropout(0.5)]))
    start, epochs = model.network.get_weights(), []

    def run(seed, **options):
        model.reset()
        model.network.set_weights(start)
        model.seed = seed
        model.fit_fragments(FRAGMENTS, epochs=2, verbose=0, **options)
        return flat(model.network.get_weights())

    counter = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, _: epochs.append(epoch))
    np.testing.assert_allclose(run(1, callbacks=[counter]), run(1), atol=1e-6)
    assert epochs == [0, 1] * 3
    assert np.abs(run(2) - run(1)).max() > 1e-3


def test_one_trace_serves_any_sizes_and_strengths():
    class Counting(layers.Layer):
        calls = 0

        def call(self, x):
            Counting.calls += 1
            return x

    model = fisher_model(mlp(hidden=[Counting()]))
    options = {"validation_data": VALIDATION, "verbose": 0}
    model.fit_fragments(FRAGMENTS[:1], **options)
    traced = Counting.calls
    one_class = FRAGMENTS[0][0][:9], np.zeros(9, int)
    model.fit_fragments([*FRAGMENTS, table(1), one_class], epochs=2, strengths=(0, 5), **options)
    assert Counting.calls == traced
    assert np.isfinite(state(model)).all()


def test_it_holds_one_fragment_at_a_time(capsys):
    alive = []

    def stream():
        for seed in range(3):
            gc.collect()
            assert not any(reference() is not None for reference in alive)
            x, y = table(20, seed)
            alive.append(weakref.ref(x))
            yield x, y
            del x

    assert len(fisher_model().fit_fragments(stream())) == 3
    assert "Fragment 3: 20 rows" in capsys.readouterr().out


def test_datasets_equal_arrays():
    arrays, streams = fisher_model(), fisher_model()
    arrays.fit_fragments(FRAGMENTS, shuffle=False, verbose=0)
    datasets = [tf.data.Dataset.from_tensor_slices(fragment).batch(32) for fragment in FRAGMENTS]
    streams.fit_fragments(datasets, verbose=0)
    assert_same_weights(arrays, streams)


def test_rounds_count_each_fragment_once_and_use_the_previous_sum():
    still = fisher_model(optimizer=keras.optimizers.SGD(0.0), decay=0.5)
    sums = []
    for rounds in (1, 3):
        still.reset()
        still.consolidate(*VALIDATION)
        assert len(still.fit_fragments(FRAGMENTS, rounds=rounds, verbose=0)) == 3 * rounds
        sums.append(flat(still.get_weights()[1:]))
    np.testing.assert_allclose(*sums, rtol=1e-6)

    moving, seen = fisher_model(), []
    note = keras.callbacks.LambdaCallback(
        on_train_begin=lambda _: seen.append(flat(moving.fisher_diagonal()).sum())
    )
    moving.fit_fragments(FRAGMENTS, rounds=2, callbacks=[note], verbose=0)
    assert len(set(seen[:4])) == 4
    assert len(set(seen[3:])) == 1
    assert flat(moving.fisher_diagonal()).sum() != seen[-1]
    with pytest.raises(ValueError, match="read only once"):
        moving.fit_fragments(iter(FRAGMENTS), rounds=2)


def test_the_strength_is_chosen_on_the_validation_data(capsys):
    x = table(64)[0]
    y = (x[:, 0] > 0).astype(int)
    model = fisher_model(optimizer=keras.optimizers.Adam(0.03), compile={"metrics": ["accuracy"]})
    start = model.network.get_weights()

    def run(**options):
        model.reset()
        model.network.set_weights(start)
        return model.fit_fragments([(x, y), (x, 1 - y)], epochs=20, **options)[-1]

    for labels, expected in ((1 - y, 0), (y, 1000)):
        history = run(strengths=(0, 1000), validation_data=(x, labels))
        assert history.strength == model.strength == expected
        assert set(history.strength_scores) == {0, 1000}
        assert f"chose strength {expected}" in capsys.readouterr().out
        chosen = state(model)
        run(verbose=0)
        np.testing.assert_array_equal(state(model), chosen)
    with pytest.raises(ValueError, match="validation_data"):
        run(strengths=(1, 10))


def test_each_strength_keeps_a_run_of_its_own(tmp_path):
    model = fisher_model(optimizer=keras.optimizers.Adam(0.05), seed=0)
    start = model.network.get_weights()
    options = {"epochs": 3, "validation_data": VALIDATION, "verbose": 0}
    search = {"strengths": (0.1, 3, 100), **options}

    def restarted(strength=1):
        model.reset()
        model.network.set_weights(start)
        model.strength = strength
        return model

    alone = {}
    for strength in search["strengths"]:
        last = restarted(strength).fit_fragments(FRAGMENTS, **options)[-1]
        alone[strength] = last.history["val_loss"][-1], state(model)
    scores = {strength: score for strength, (score, _) in alone.items()}
    assert restarted().fit_fragments(FRAGMENTS, **search)[-1].strength_scores == scores
    np.testing.assert_array_equal(state(model), alone[min(scores, key=scores.get)][1])

    # The runs outlast a call and a saved file, whose size stays the same.
    restarted()
    sizes = []
    for fragment in FRAGMENTS[:2]:
        model.fit_fragments([fragment], **search)
        model.save(tmp_path / "model.keras")
        with zipfile.ZipFile(tmp_path / "model.keras") as archive:
            sizes.append(archive.getinfo("model.weights.h5").file_size)
    assert sizes[0] == sizes[1]
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    (last,) = loaded.fit_fragments(FRAGMENTS[2:], **search)
    assert last.strength_scores == pytest.approx(scores, rel=1e-6)

    # A change that the other runs did not get makes all start again from the model.
    model.optimizer.learning_rate = 0.0
    (last,) = model.fit_fragments(FRAGMENTS[2:], **search)
    assert len(set(last.strength_scores.values())) == 1


def test_a_strength_that_diverges_is_passed_over():
    model = fisher_model(optimizer="sgd")
    options = {"epochs": 9, "validation_data": VALIDATION, "verbose": 0}
    histories = model.fit_fragments(FRAGMENTS, strengths=(1, 1e12), **options)
    assert [set(history.strength_scores) for history in histories] == [set(), {1}, {1}]
    with pytest.raises(ValueError, match="lower the learning rate or the strength"):
        model.fit_fragments(FRAGMENTS, strengths=(1e12,), **options)
    with pytest.raises(ValueError, match="`monitor` must be one of"):
        model.fit_fragments(FRAGMENTS, strengths=(1,), monitor="val_accuracy", **options)


class Killed(BaseException):
    pass


class Dying:
    """The fragments, until `lives` of them have been given."""

    def __init__(self, lives):
        self.lives = lives

    def __iter__(self):
        for fragment in FRAGMENTS:
            if self.lives == 0:
                raise Killed
            self.lives -= 1
            yield fragment


def test_a_backup_resumes_after_any_fragment(tmp_path):
    model = fisher_model(mlp(hidden=[layers.Dropout(0.3)]), seed=1, decay=0.9)
    start = model.network.get_weights()

    def run(fragments, **options):
        model.reset()
        model.network.set_weights(start)
        model.strength = 1
        search = {"strengths": (0.1, 30), "validation_data": VALIDATION}
        histories = model.fit_fragments(fragments, rounds=2, verbose=0, **search, **options)
        return [(each.history, each.strength_scores) for each in histories], state(model)

    expected_histories, expected = run(FRAGMENTS)
    for lives in range(1, 6):
        with pytest.raises(Killed):
            run(Dying(lives), backup_dir=tmp_path / str(lives))
        for _ in range(2):  # the second time, everything is finished
            histories, resumed = run(FRAGMENTS, backup_dir=tmp_path / str(lives))
            np.testing.assert_array_equal(resumed, expected)
            assert histories == expected_histories

    folder = tmp_path / "1"
    with pytest.raises(ValueError, match=r"other settings \(epochs\)"):
        run(FRAGMENTS, backup_dir=folder, epochs=2)
    with pytest.raises(ValueError, match="other data"):
        run(FRAGMENTS[::-1], backup_dir=folder)
    (backup,) = folder.iterdir()
    backup.write_bytes(backup.read_bytes()[:500])
    with pytest.raises(ValueError, match="cannot be read"):
        run(FRAGMENTS, backup_dir=folder)


def test_the_base_model_is_the_unpenalised_control():
    control = ks.DistributedModel(mlp(), seed=3)
    control.compile(optimizer="adam", loss=SPARSE)
    unpenalised = fisher_model(strength=0, seed=3)
    for model in (control, unpenalised):
        model.fit_fragments(FRAGMENTS, epochs=2, verbose=0)
    assert_same_weights(control, unpenalised, atol=0)


@pytest.mark.parametrize(
    ("fragments", "message"),
    [
        ([], "empty"),
        (FRAGMENTS[0], "single fragment"),
        ([(np.ones((3, 4)), [0, 1])], "same number"),
    ],
)
def test_malformed_fragments(fragments, message):
    with pytest.raises(ValueError, match=message):
        fisher_model().fit_fragments(fragments)
