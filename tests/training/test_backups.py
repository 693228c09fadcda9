"""Going on after a kill or Ctrl-C, and refusing the backup of another job."""

import fcntl

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import keras_shift as ks
from keras_shift.training.backup import BackupFolder
from keras_shift.training.identity import digest, network_digest
from reference import SPARSE, assert_same_weights, fisher_model, mlp, state, table

FRAGMENTS = [table(rows, seed) for seed, rows in enumerate((64, 27, 65))]
VALIDATION = table(40, 9)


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
    (backup,) = folder.glob("*.npz")
    backup.write_bytes(backup.read_bytes()[:500])
    with pytest.raises(ValueError, match="cannot be read"):
        run(FRAGMENTS, backup_dir=folder)


@pytest.fixture(scope="module")
def fresh():
    """A function that gives one compiled model, as it was at the start."""
    model = fisher_model(seed=0)
    start = model.network.get_weights()

    def restarted():
        model.reset()
        model.network.set_weights(start)
        return model

    return restarted


@pytest.mark.parametrize("backed_up", [False, True])
@pytest.mark.parametrize("rounds", [1, 2])
def test_ctrl_c_undoes_the_fragment_and_the_same_call_goes_on(fresh, tmp_path, backed_up, rounds):
    states, stop = [], [np.inf]

    def interrupt(epoch, logs):
        if epoch == 1 and len(states) == stop[0]:
            raise KeyboardInterrupt

    callback = keras.callbacks.LambdaCallback(
        on_train_begin=lambda _: states.append(state(model)), on_epoch_end=interrupt
    )
    options = {"epochs": 2, "rounds": rounds, "callbacks": callback, "verbose": 0}
    model = fresh()
    model.fit_fragments(FRAGMENTS, **options)
    expected, options["backup_dir"] = state(model), tmp_path if backed_up else None

    states.clear()
    stop[0] = 3 * rounds - 1
    with pytest.raises(KeyboardInterrupt):
        fresh().fit_fragments(FRAGMENTS, **options)
    assert model.optimizer.iterations == 4 + 12 * (rounds - 1)
    stop[0] = np.inf
    assert len(model.fit_fragments(FRAGMENTS, **options)) == 3 * rounds
    np.testing.assert_array_equal(state(model), expected)


def test_after_a_break_the_remaining_fragments_can_be_passed_alone(fresh, tmp_path):
    model = fresh()
    model.fit_fragments(FRAGMENTS, verbose=0)
    expected = state(model)
    for folder in (None, tmp_path):
        model = fresh()
        with pytest.raises(Killed):
            model.fit_fragments(Dying(2), backup_dir=folder, verbose=0)
        model.fit_fragments(FRAGMENTS[2:], backup_dir=folder, verbose=0)
        np.testing.assert_array_equal(state(model), expected)


def test_a_finished_call_that_is_repeated_trains_again(fresh, tmp_path):
    model = fresh()
    for _ in range(2):
        model.fit_fragments(FRAGMENTS[:1], backup_dir=tmp_path, verbose=0)
    assert model.optimizer.iterations == 4


def test_a_model_with_no_seed_resumes_in_the_order_that_it_began(tmp_path):
    unbroken, killed, restarted = fisher_model(), fisher_model(), fisher_model()
    keras.utils.set_random_seed(1)
    unbroken.fit_fragments(FRAGMENTS, verbose=0)
    keras.utils.set_random_seed(1)
    with pytest.raises(Killed):
        killed.fit_fragments(Dying(1), backup_dir=tmp_path, verbose=0)
    restarted.fit_fragments(FRAGMENTS, backup_dir=tmp_path, verbose=0)
    assert_same_weights(restarted, unbroken, atol=0)


@pytest.fixture(scope="module")
def backup(fresh, tmp_path_factory):
    folder = tmp_path_factory.mktemp("backup")
    fresh().fit_fragments(FRAGMENTS[:1], validation_data=VALIDATION, backup_dir=folder, verbose=0)
    return folder


def relu_mlp():
    network = mlp()
    network.layers[0].activation = keras.activations.relu
    return network


@pytest.mark.parametrize(
    ("named", "model", "call"),
    [
        ("optimizer", {"optimizer": "adamax"}, {}),
        ("optimizer", {"optimizer": keras.optimizers.Adam(0.1)}, {}),
        ("loss", {"loss": keras.losses.SparseCategoricalCrossentropy()}, {}),
        ("network", {"network": relu_mlp}, {}),
        ("starting weights.*set_random_seed", {"network": lambda: mlp(seed=1)}, {}),
        ("strengths", {"strength": 2}, {}),
        ("validation_split", {}, {"validation_split": 0.2}),
        ("validation_data", {}, {"validation_data": table(40, 8)}),
        ("class_weight", {}, {"class_weight": {0: 2}}),
        ("restart_optimizer", {}, {"restart_optimizer": True}),
    ],
)
def test_the_backup_of_another_job_is_refused(backup, named, model, call):
    model = fisher_model(**model | {"network": model.get("network", mlp)(), "seed": 0})
    call = {"validation_data": VALIDATION, "backup_dir": backup, "verbose": 0} | call
    with pytest.raises(ValueError, match=rf"other settings \({named}"):
        model.fit_fragments(FRAGMENTS[:1], **call)
    assert model.optimizer.iterations == 0


def test_diw_settings_and_target_data_are_part_of_the_job(tmp_path):
    def run(target=VALIDATION, **settings):
        model = ks.DIWModel(mlp(), seed=0, **settings)
        model.compile("adam", SPARSE)
        model.fit_fragments(FRAGMENTS[:1], 0, target_data=target, backup_dir=tmp_path, verbose=0)

    run()
    run()
    for named, changes in {"ridge": {"ridge": 0.5}, "target_data": {"target": table(9)}}.items():
        with pytest.raises(ValueError, match=named):
            run(**changes)


def test_digests_ignore_names_and_see_wiring_and_code():
    def network(skip):
        x = keras.Input((2,))
        first = layers.Dense(2)(x)
        second = layers.Dense(2)(first)
        return keras.Model(x, layers.Add()([first if skip else x, second]))

    assert network_digest(network(True)) == network_digest(network(True))
    assert network_digest(network(True)) != network_digest(network(False))
    assert digest(lambda y, p: 2 * (y - p)) == digest(lambda y, p: 2 * (y - p))
    assert digest(lambda y, p: 2 * (y - p)) != digest(lambda y, p: 3 * (y - p))
    assert digest(keras.optimizers.SGD()) == digest(keras.optimizers.SGD())

    class Focal(keras.losses.Loss):
        def __init__(self, gamma):
            super().__init__()
            self.gamma = gamma

    for make in (
        Focal,
        lambda n: (lambda weights: lambda y, p: weights * p)([1, n]),
        lambda n: layers.Lambda(lambda x, n=n: x + n),
        lambda n: layers.Activation(["relu", "relu6"][n]),
    ):
        assert digest(make(0)) == digest(make(0)) != digest(make(1))


def test_a_pydataset_that_shuffles_and_drops_rows_is_known_again(fresh, tmp_path):
    class Shuffling(keras.utils.PyDataset):
        order = np.arange(65)

        def __len__(self):
            return 2

        def __getitem__(self, index):
            return tuple(part[self.order[32 * index :][:32]] for part in FRAGMENTS[2])

        def on_epoch_end(self):
            self.order = np.roll(self.order, 9)

    for _ in range(2):
        model = fresh()
        model.fit_fragments([Shuffling()], backup_dir=tmp_path, verbose=0)
        assert model.contents().fragments == 1


def test_one_pydataset_that_is_pointed_at_each_site_in_turn_skips_none(fresh):
    class Site(keras.utils.PyDataset):
        def __len__(self):
            return 1

        def __getitem__(self, index):
            return table(8, self.number)

    def sites(*numbers):
        for site.number in numbers:
            if site.number is None:
                raise KeyboardInterrupt
            yield site

    model, site = fresh(), Site()
    with pytest.raises(KeyboardInterrupt):
        model.fit_fragments(sites(1, None), verbose=0)
    model.fit_fragments(sites(2), verbose=0)
    assert model.contents().fragments == 2


def test_a_mistyped_argument_is_named_with_a_backup_too(fresh, tmp_path):
    with pytest.raises(TypeError, match="epoch"):
        fresh().fit_fragments(FRAGMENTS, epoch=3, backup_dir=tmp_path, verbose=0)


def test_datasets_count_once_after_ctrl_c_with_no_backup(fresh):
    def datasets(count):
        for fragment in FRAGMENTS[:count]:
            yield tf.data.Dataset.from_tensor_slices(fragment).batch(32)
        if count < 3:
            raise KeyboardInterrupt

    model = fresh()
    with pytest.raises(KeyboardInterrupt):
        model.fit_fragments(datasets(2), verbose=0)
    model.fit_fragments(datasets(3), verbose=0)
    assert model.contents().rows == 64 + 27 + 65


@pytest.mark.parametrize("pipeline", ["plain", "shuffled", "augmented", "endless"])
def test_a_stream_is_known_again_and_other_labels_are_not(fresh, tmp_path, pipeline):
    def noise(rng=np.random.default_rng(0)):  # noqa: B008
        return rng.random(4, np.float32)

    def run(y):
        rows = tf.data.Dataset.from_tensor_slices((FRAGMENTS[0][0], y))
        rows = {
            "plain": rows,
            "shuffled": rows.shuffle(64),
            "augmented": rows.map(lambda x, y: (x + tf.numpy_function(noise, [], "float32"), y)),
            "endless": rows.repeat(),
        }[pipeline]
        steps = {"steps_per_epoch": 2, "max_examples": 9} if pipeline == "endless" else {}
        model = fresh()
        model.fit_fragments([rows.batch(32)], backup_dir=tmp_path, verbose=0, **steps)
        return state(model)

    y = FRAGMENTS[0][1]
    np.testing.assert_array_equal(run(y), run(y))
    with pytest.raises(ValueError, match="other data"):
        run(np.minimum(y, 1))


def test_a_folder_in_use_is_refused(fresh, tmp_path):
    def fragments():
        with pytest.raises(ValueError, match="Another running job"):
            fisher_model().fit_fragments(FRAGMENTS, backup_dir=tmp_path)
        yield FRAGMENTS[0]

    fresh().fit_fragments(fragments(), backup_dir=tmp_path, verbose=0)


def test_the_lock_file_stays_for_whoever_has_it_open(tmp_path):
    folder = BackupFolder(tmp_path, tf.distribute.get_strategy())
    with folder.claimed():
        waiting = (tmp_path / "in-use.lock").open()
    with waiting, folder.claimed(), pytest.raises(BlockingIOError):
        fcntl.flock(waiting, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_an_unwritable_folder_fails_before_training(fresh, tmp_path):
    (tmp_path / "file").touch()
    model = fresh()
    with pytest.raises(OSError, match="Cannot write to the backup folder"):
        model.fit_fragments(FRAGMENTS, backup_dir=tmp_path / "file" / "backup")
    assert model.optimizer.iterations == 0


def test_the_draft_of_a_killed_write_is_cleared_away(fresh, tmp_path):
    (tmp_path / ".0badc0de.from-fragment-0.npz").write_bytes(b"half")
    fresh().fit_fragments(FRAGMENTS[:1], backup_dir=tmp_path, verbose=0)
    assert {path.name for path in tmp_path.iterdir()} == {"from-fragment-0.npz", "in-use.lock"}
