import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn.metrics import roc_auc_score

import keras_shift as ks

LOSS = "sparse_categorical_crossentropy"


def rows(count, seed=0):
    x = np.random.default_rng(seed).normal(size=(count, 3)).astype("float32")
    return x, (x[:, 0] > 0).astype("int64")


def noisy(count):
    x, y = rows(count)
    wrong = np.random.default_rng(1).random(count) < 0.3
    return x, np.where(wrong, 1 - y, y), wrong


TARGET = rows(41, seed=2)


def network(*middle, dtype=None):
    keras.utils.set_random_seed(0)
    hidden = keras.layers.Dense(4, "tanh", dtype=dtype)
    head = keras.layers.Dense(2, "softmax", dtype="float32")
    return keras.Sequential([keras.Input((3,)), hidden, *middle, head])


def compiled(net=None, rate=0.5, loss=LOSS, eager=False, **options):
    model = ks.DIWModel(net or network(), **{"seed": 0} | options)
    model.compile(keras.optimizers.SGD(rate), loss, run_eagerly=eager, jit_compile=False)
    return model


def assert_same(a, b, atol=1e-4):
    for left, right in zip(a.network.get_weights(), b.network.get_weights(), strict=True):
        np.testing.assert_allclose(left, right, atol=atol)
    np.testing.assert_allclose(a.row_weights, b.row_weights, atol=10 * atol)


@pytest.fixture(scope="module")
def shared():
    model = compiled()
    return model, model.network.get_weights()


@pytest.fixture
def model(shared):
    """One model for many tests, since tracing takes most of their time."""
    model, start = shared
    model.reset()
    model.network.set_weights(start)
    return model


def test_wrong_labels_get_the_lowest_weights_in_the_callers_order(model):
    x, y, wrong = noisy(300)
    model.fit(x, y, target_data=TARGET, epochs=5, verbose=0)
    assert roc_auc_score(wrong, -model.row_weights) > 0.93
    assert model.row_weights[wrong].mean() < 0.25
    assert model.row_weights.mean() == pytest.approx(1, abs=0.02)


def test_a_step_descends_the_loss_under_fixed_weights_times_the_sample_weights(model):
    x, y, _ = noisy(32)
    sample_weight = np.linspace(0, 2, 32, dtype="float32")
    control = network()
    control.compile(keras.optimizers.SGD(0.5), LOSS, run_eagerly=True)
    for is_warm_up in (True, False):
        logs = model.fit(x, y, sample_weight=sample_weight, target_data=TARGET, verbose=0).history
        assert (model.row_weights == 1).all() == is_warm_up
        control.reset_metrics()
        loss = control.train_on_batch(x, y, sample_weight=sample_weight * model.row_weights)
        assert logs["loss"] == pytest.approx([loss], abs=1e-5)
        for ours, expected in zip(model.network.get_weights(), control.get_weights(), strict=True):
            np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_reset_repeats_a_run_and_new_sizes_trace_nothing(model, shared, monkeypatch):
    fragments = [noisy(65)[:2], noisy(27)[:2]]
    model.fit_fragments(fragments, 2, target_data=TARGET, verbose=0)
    first = model.row_weights
    assert first.shape == (27,)
    assert first.std() > 0.3
    monkeypatch.setattr(ks.DIWModel, "_weigh", None)  # a new trace would call it
    model.fit_fragments([noisy(130)[:2]], target_data=rows(5), verbose=0)
    model.reset()
    assert not hasattr(model, "row_weights")
    model.network.set_weights(shared[1])
    model.fit_fragments(fragments, 2, target_data=TARGET, verbose=0)
    np.testing.assert_array_equal(model.row_weights, first)


def test_datasets_train_as_arrays_do(model, shared):
    x, y, _ = noisy(65)
    model.fit_fragments([(x, y)], 3, target_data=TARGET, shuffle=False, verbose=0)
    streamed = compiled()
    source, target = (tf.data.Dataset.from_tensor_slices(d).batch(32) for d in ((x, y), TARGET))
    streamed.fit(source, target_data=target, epochs=3, verbose=0)
    np.testing.assert_allclose(streamed.get_weights()[2], model.get_weights()[2], atol=1e-5)
    with pytest.raises(AttributeError, match="`fit` on arrays"):
        _ = streamed.row_weights


def test_a_saved_model_goes_on_as_an_unsaved_one_and_holds_no_target_rows(model, tmp_path):
    x, y, _ = noisy(65)
    model.fit_fragments([(x, y)], 2, target_data=TARGET, verbose=0)
    model.save(tmp_path / "diw.keras")
    stored = zipfile.ZipFile(tmp_path / "diw.keras").read("model.weights.h5")
    assert not any(row.tobytes() in stored for row in TARGET[0])
    loaded = keras.saving.load_model(tmp_path / "diw.keras")
    assert_same(loaded, model, atol=0)
    for each in (model, loaded):
        each.fit_fragments([(x, y)], target_data=TARGET, verbose=0)
    assert_same(loaded, model, atol=1e-6)


def test_loaded_weights_bring_their_row_weights(model, tmp_path):
    model.fit_fragments([noisy(65)[:2]], 2, target_data=TARGET, verbose=0)
    saved = model.row_weights
    model.save_weights(tmp_path / "diw.weights.h5")
    model.fit_fragments([noisy(27)[:2]], target_data=TARGET, verbose=0)
    model.load_weights(tmp_path / "diw.weights.h5")
    np.testing.assert_array_equal(model.row_weights, saved)


def test_outliers_of_a_regression_in_small_units_are_ignored():
    x = np.ones((40, 1))
    y = 1e-3 * (np.random.default_rng(0).normal(0, 0.1, 40) + np.repeat([0, 5], [30, 10]))
    net = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
    model = compiled(net, 0.25, "mse", True, warmup_epochs=0)  # one step to the weighted mean
    model.fit(x, y, batch_size=40, target_data=(x[:20], y[:20]), verbose=0)
    assert abs(float(net(x)[0, 0])) < 0.05 * y.mean()


def test_training_that_diverges_is_undone_with_the_usual_advice():
    x, _ = rows(8)
    model = compiled(network(keras.layers.Dense(2)), 1e38, "mse", True, warmup_epochs=0)
    before = model.network.get_weights()
    with pytest.raises(ValueError, match="lower the learning rate"):
        model.fit(x, 1e9 * x[:, :2], 2, target_data=(x, x[:, :2]), verbose=0)
    np.testing.assert_array_equal(model.network.get_weights()[0], before[0])


def test_options_survive_the_config():
    options = {"transform": "hidden", "warmup_epochs": 3, "ridge": 2.0, "target_batch_size": 7}
    copy = ks.DIWModel.from_config(ks.DIWModel(network(), seed=5, **options).get_config())
    assert {name: getattr(copy, name) for name in [*options, "seed"]} == {**options, "seed": 5}


@pytest.mark.parametrize("transform", ["loss", "hidden"])
@pytest.mark.slow
def test_two_replicas_give_the_weights_of_one(transform, mirrored):
    """Two of these end in a batch of one row, which leaves a replica without any."""
    with mirrored.scope():
        two = compiled(transform=transform)
    one, spreads = compiled(transform=transform), []
    for count, batch_size in ((65, 32), (27, 32), (27, 13)):
        x, y, _ = noisy(count)
        options = {"sample_weight": 1 + x[:, 1] ** 2, "validation_data": TARGET, "shuffle": False}
        options["batch_size"] = batch_size
        expected, found = (
            each.fit(x, y, epochs=2, target_data=TARGET, verbose=0, **options).history
            for each in (one, two)
        )
        spreads.append(one.row_weights.std())
        assert_same(one, two)
        for name in ("loss", "val_loss"):
            np.testing.assert_allclose(found[name], expected[name], atol=1e-4)
    # Equal weights would agree on any replicas. The first fit has had only one epoch's training to
    # set the losses apart, so its weights differ least: still by 50 times `assert_same`'s margin.
    assert min(spreads) > 0.05
    assert np.mean(spreads) > 0.3


def test_fragments_on_two_replicas_and_a_file_that_loads_on_one(model, mirrored, tmp_path):
    with mirrored.scope():
        two = compiled()
    for each in (model, two):
        each.fit_fragments([noisy(65)[:2], noisy(27)[:2]], 2, target_data=rows(1), verbose=0)
    two.save(tmp_path / "two.keras")
    assert model.row_weights.std() > 0.2
    assert_same(keras.saving.load_model(tmp_path / "two.keras"), model)


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.head, self.body = keras.layers.Dense(1, "sigmoid"), keras.layers.Dense(1)

    def call(self, x):
        return self.head(self.body(x))


def test_hidden_matches_the_last_layers_input_within_classes_and_corrects_their_shares():
    net = Subclassed()
    net(np.zeros((1, 3)))
    net.body.set_weights([np.array([[0.0], [1.0], [0.0]]), np.zeros(1)])
    model = compiled(net, 0.0, "binary_crossentropy", True, transform="hidden", warmup_epochs=0)
    (x, y), (x_target, _) = rows(200), rows(200, seed=3)
    y_target = (np.arange(200) < 160).astype(int)
    x_target[:, 1] += y_target - 0.5
    x_target[:, 2] += 5  # the network does not see this column
    model.fit(x, y, batch_size=200, target_data=(x_target, y_target), verbose=0)
    for label, share in ((0, 0.2), (1, 0.8)):
        weights = model.row_weights[y == label]
        assert weights.sum() / 200 == pytest.approx(share, abs=1e-5)
        mean = np.average(x[y == label, 1], weights=weights)
        assert mean == pytest.approx(x_target[y_target == label, 1].mean(), abs=0.05)
    assert "call" not in vars(net.head)


def test_both_batches_are_matched_without_dropout_and_the_target_moves_no_statistics():
    normalization = keras.layers.BatchNormalization(momentum=0)
    net = network(normalization, keras.layers.Dropout(0.5))
    model = compiled(net, rate=0.0, eager=True, warmup_epochs=0)
    x, y, _ = noisy(32)
    model.fit(x, y, target_data=(x, y), verbose=0)
    np.testing.assert_allclose(model.row_weights, 1, atol=1e-3)
    model.fit(x, y, target_data=(x + 9, y), verbose=0)
    expected = np.mean(net.layers[0](x), axis=0)
    np.testing.assert_allclose(normalization.moving_mean.numpy(), expected, atol=1e-5)


def test_named_inputs_and_outputs_of_different_ranks():
    inputs = {"series": keras.Input((2, 3, 1), name="series")}
    flat = keras.layers.Flatten()(inputs["series"])
    outputs = {"map": keras.layers.Dense(1)(inputs["series"]), "sum": keras.layers.Dense(1)(flat)}
    net = keras.Model(inputs, outputs)
    net.set_weights([np.zeros_like(weight) for weight in net.get_weights()])
    model = compiled(net, 0.0, {"map": "mse", "sum": "mse"}, True, warmup_epochs=0)

    def data(errors):
        y = {
            "map": errors.reshape(-1, 1, 1, 1) * np.ones((2, 3, 1)),
            "sum": np.ones((len(errors), 1)),
        }
        return {"series": np.ones((len(errors), 2, 3, 1))}, y

    history = model.fit(*data(np.repeat([0.0, 2], 4)), target_data=data(np.zeros(3)), verbose=0)
    np.testing.assert_allclose(model.row_weights, np.repeat([2, 0], 4), atol=1e-3)
    assert history.history["loss"] == pytest.approx([1], abs=1e-2)


@pytest.mark.parametrize(("policy", "replicas"), [("mixed_float16", 2), ("mixed_bfloat16", 1)])
@pytest.mark.slow
def test_mixed_precision_learns_as_float32_does(model, mirrored, policy, replicas):
    x, y, wrong = noisy(300)
    with (mirrored if replicas == 2 else tf.distribute.get_strategy()).scope():
        mixed = compiled(network(dtype=policy))
    for each in (model, mixed):
        each.fit_fragments([(x, y)], 5, target_data=TARGET, verbose=0)
    assert roc_auc_score(wrong, -mixed.row_weights) > 0.93
    assert np.corrcoef(mixed.row_weights, model.row_weights)[0, 1] > 0.95
    np.testing.assert_allclose(mixed.network(x), model.network(x), atol=0.1)


def test_xla_gives_the_same_weights(model):
    fast = compiled()
    fast.compile(keras.optimizers.SGD(0.5), LOSS, jit_compile=True)
    for each in (model, fast):
        each.fit_fragments([noisy(70)[:2]], 3, target_data=TARGET, verbose=0)
    assert_same(model, fast)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (None, "nothing to weight the rows towards"),
        (TARGET[0], "not a pair"),
        ((TARGET[0][:0], TARGET[1][:0]), "empty"),
        ((*TARGET, TARGET[1]), "no sample weights"),
        ((TARGET[0][:, :2], TARGET[1]), r"shape \(2,\), but the training rows have \(3,\)"),
        ((TARGET[0] * np.nan, TARGET[1]), "In `target_data`: Row 0 has the input NaN"),
        ((TARGET[0], TARGET[1] + 5), "In `target_data`: .* out of range"),
    ],
)
def test_bad_target_data_is_refused(model, target, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*rows(8), target_data=target, verbose=0)


def test_what_cannot_be_weighted_is_refused():
    x, y = rows(8)
    with pytest.raises(ValueError, match="`transform` must be one of"):
        compiled(transform="input")
    with pytest.raises(ValueError, match="needs a classifier"):
        compiled(loss="mse", transform="hidden").fit(x, x[:, :2], target_data=(x, x[:, :2]))
    scalar = compiled(loss=lambda y, p: tf.reduce_mean(p), eager=True)
    with pytest.raises(ValueError, match="one loss per row"):
        scalar.fit(x, y, target_data=TARGET, verbose=0)
