"""The penalty never makes training unstable, and training that diverges anyway is undone."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from keras.optimizers import SGD, Adam

import keras_shift as ks
from reference import fisher_model, flat, gauss_newton, mlp, state, table


def separable(rows, seed=0):
    x = table(rows, seed)[0]
    return x, (x[:, 1] + x[:, 2] > 0).astype(int)


def accuracy(model, x, y):
    return np.mean(np.argmax(model(x), -1) == y)


def test_a_step_of_sgd_is_the_implicit_step():
    (x, y), (new_x, new_y) = table(200), table(4, 1)
    model, free = (fisher_model(optimizer=SGD(0.5), strength=s, measure_on="rows") for s in (3, 0))
    model.consolidate(x, y)
    anchor, curvature = flat(model.network.get_weights()), 3 * 50 * gauss_newton(model.network, x)
    for each in (model, free):
        each.network.set_weights([weight + 0.1 for weight in each.network.get_weights()])
        each.fit(new_x, new_y, verbose=0)
    plain_step = flat(free.network.get_weights())
    expected = anchor + np.linalg.solve(np.eye(43) + 0.5 * curvature, plain_step - anchor)
    np.testing.assert_allclose(flat(model.network.get_weights()), expected, atol=2e-5)


@pytest.mark.parametrize(
    ("optimizer", "structure", "change"),
    [
        (lambda: SGD(), "auto", None),
        (lambda: SGD(0.1, 0.9), "kronecker", "freeze"),
        (lambda: SGD(0.1, 0.9, nesterov=True), "diagonal", None),
        (lambda: SGD(0.1), "full", "freeze"),
        (lambda: SGD(0.1), "kronecker", "lora"),
        (lambda: keras.optimizers.Adadelta(1.0), "auto", None),
    ],
)
def test_a_small_fragment_after_a_large_one(optimizer, structure, change):
    model, test = (
        fisher_model(mlp(2), optimizer=optimizer(), structure=structure),
        separable(999, 2),
    )
    model.fit_fragments([separable(30_000)], max_examples=2000, verbose=0)
    before = accuracy(model, *test)
    if change == "freeze":
        model.network.layers[1].trainable = False
    elif change == "lora":
        model.network.layers[0].enable_lora(2)
    model.compile(optimizer(), model.loss)
    model.fit_fragments([separable(40, 1)], 10, verbose=0)
    assert accuracy(model, *test) > before - 0.01 > 0.95


def test_a_hundred_equal_fragments_go_on_learning():
    rng = np.random.default_rng(0)
    xs = rng.normal(size=(101, 64, 4))
    parts = [(x, x @ [1, -2, 0.5, 1] + 0.1 * rng.normal(size=64)) for x in xs]
    network = keras.Sequential([keras.Input((4,)), layers.Dense(8, "relu"), layers.Dense(1)])
    model = fisher_model(network, "mse", "sgd", seed=0)
    model.fit_fragments(parts[1:], 3, verbose=0)
    assert np.mean(np.square(model(parts[0][0])[:, 0] - parts[0][1])) < 0.1


@pytest.mark.parametrize("call", ["fit", "fit_fragments"])
def test_finite_nonsense_is_refused_and_undone(call):
    x = table(64)[0]
    network = keras.Sequential([keras.Input((4,)), layers.Dense(1)])
    model = fisher_model(network, "mse", SGD(0.1))
    model.fit_fragments([(x, x[:, 0])], 20, verbose=0)
    before, data = state(model), (20 * x, x[:, 0])  # two steps, each of which overshoots
    with pytest.raises(ValueError, match="diverged"):
        model.fit(*data, verbose=0) if call == "fit" else model.fit_fragments([data], verbose=0)
    np.testing.assert_array_equal(state(model), before)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_huge_features_get_a_message_about_scale_or_train(optimizer):
    network = keras.Sequential([keras.Input((4,)), layers.Dense(8, "relu"), layers.Dense(2)])
    model = fisher_model(network, optimizer=optimizer, structure="kronecker")
    x, y = separable(64)
    try:
        model.fit_fragments([(1e9 * x, y)] * 2, 2, verbose=0)
    except ValueError as error:
        assert "Scale them" in str(error)
    assert np.isfinite(state(model)).all()


NORMALIZATIONS = {
    "stock": lambda: layers.BatchNormalization(momentum=0.8),
    "ours": lambda: ks.layers.AdaptiveNormalization(adaptive=False, momentum=0.8),
    "adaptive": lambda: ks.layers.AdaptiveNormalization(momentum=0.8),
}


@pytest.mark.parametrize("name", NORMALIZATIONS)
def test_moving_statistics_become_those_of_all_the_rows(name):
    first, second = table(90)[0], 2 * table(30, 1)[0] + 6
    normalization = NORMALIZATIONS[name]()
    network = keras.Sequential([keras.Input((4,)), normalization, layers.Dense(1)])
    model = fisher_model(network, "mse")
    model.fit_fragments([(x, x[:, 0]) for x in (first, second)], 80, 90, verbose=0)
    pooled = np.concatenate([first, second])
    np.testing.assert_allclose(normalization.moving_mean, pooled.mean(0), rtol=1e-4)
    np.testing.assert_allclose(normalization.moving_variance, pooled.var(0), rtol=1e-4)


@pytest.mark.parametrize("name", ["stock", "ours"])
def test_a_high_strength_holds_a_normalized_network(name):
    first, second = separable(800), separable(800, 1)
    second[0][:, [0, 3]] += 6
    model = fisher_model(
        mlp(2, hidden=[NORMALIZATIONS[name]()]), optimizer=Adam(0.01), strength=1e4
    )
    model.fit_fragments([first], 5, verbose=0)
    before = accuracy(model, *first)
    model.fit_fragments([second], 5, verbose=0)
    assert accuracy(model, *first) > before - 0.01 > 0.9


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("scale", [10, 100])
def test_a_site_in_other_units_does_not_ruin_the_model_in_silence(scale):
    keras.utils.set_random_seed(0)
    network = keras.Sequential([keras.Input((4,)), layers.Dense(8, "relu"), layers.Dense(2)])
    model, (x, y) = fisher_model(network, optimizer=SGD(0.1), seed=0), separable(640, 1)
    model.fit_fragments([separable(640)], 10, verbose=0)
    with pytest.raises((ValueError, UserWarning), match="lower the learning rate"):
        model.fit_fragments([(scale * (x + 3), y)], 3, verbose=0)
    assert accuracy(model, *separable(640)) > 0.9


def test_rare_large_targets_are_not_taken_for_divergence():
    x, y = table(320)[0], np.where(np.arange(320) % 100 == 7, 5000.0, 0)
    model = fisher_model(mlp(1), "mse")
    stream = tf.data.Dataset.from_tensor_slices((x[8:], y[8:])).batch(32)
    assert len(model.fit_fragments([(x, y), stream], 2, verbose=0)) == 2
