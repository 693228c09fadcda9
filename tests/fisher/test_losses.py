"""The Fisher is the Gauss-Newton matrix of the compiled per-example loss, under each estimator."""

import keras
import numpy as np
import pytest
import scipy.linalg
import tensorflow as tf
from keras import layers

from reference import (
    SPARSE,
    assert_diagonal_is,
    assert_penalty_is,
    exact_model,
    flat,
    gauss_newton,
    gradient,
    mlp,
    softmax_curvature,
    table,
)

X, Y = table(6)


@pytest.mark.parametrize("estimator", ["exact", "sampled", "empirical"])
def test_output_form_labels_and_batch_size_do_not_matter(estimator):
    def diagonal(network, loss, y, batch_size=None):
        model = exact_model(network, loss, estimator=estimator, structure="diagonal")
        model.consolidate(X, y, batch_size=batch_size)
        return flat(model.fisher_diagonal())

    logits = diagonal(mlp(), SPARSE, Y)
    softmax = diagonal(mlp(activation="softmax"), "categorical_crossentropy", np.eye(3)[Y], 4)
    np.testing.assert_allclose(softmax, logits, rtol=1e-4)

    binary = keras.losses.BinaryCrossentropy(from_logits=True)
    sigmoid = diagonal(mlp(1, "sigmoid"), "binary_crossentropy", Y % 2, 1)
    np.testing.assert_allclose(sigmoid, diagonal(mlp(1), binary, Y % 2), rtol=1e-4)

    two_classes = mlp(1)  # the same distribution, as the logits (0, z)
    two_classes.add(layers.Lambda(lambda z: keras.ops.concatenate([0 * z, z], -1)))
    np.testing.assert_allclose(diagonal(two_classes, SPARSE, Y % 2), sigmoid, rtol=1e-4)


def test_probabilities_that_carry_no_logits():
    network = mlp()
    expected = gauss_newton(network, X)
    network.add(layers.Lambda(lambda z: keras.ops.exp(keras.ops.log_softmax(z))))
    model = exact_model(network, "sparse_categorical_crossentropy")
    model.consolidate(X, Y)
    assert_penalty_is(model, expected)


@pytest.mark.parametrize(
    ("loss", "curvature"),
    [
        (SPARSE, softmax_curvature),
        ("mse", lambda z: 2 / 3 * np.eye(3)),
        (
            keras.losses.BinaryCrossentropy(from_logits=True),
            lambda z: np.diag(1 / (2 + 2 * np.cosh(z))) / 3,
        ),
    ],
)
def test_sampling_converges_to_the_exact_matrix(loss, curvature):
    network, copies = mlp(), 4000
    model = exact_model(network, loss, estimator="sampled")
    y = np.zeros((6 * copies,) if loss is SPARSE else (6 * copies, 3))
    model.consolidate(np.tile(X, (copies, 1)), y)
    assert_penalty_is(model, gauss_newton(network, X, lambda _, z: curvature(z)), rtol=0.03)


@pytest.mark.parametrize("loss", [SPARSE, "huber", lambda y, z: keras.ops.mean(keras.ops.abs(z))])
def test_empirical_is_the_mean_outer_product_of_the_rows_gradients(loss):
    network, y = mlp(), Y if loss is SPARSE else np.eye(3, dtype="float32")[Y]
    gradients = []
    for row in range(6):
        with tf.GradientTape() as tape:
            value = keras.losses.get(loss)(y[row : row + 1], network(X[row : row + 1]))
        gradients.append(gradient(tape, value, network))
    model = exact_model(network, loss, estimator="empirical" if loss is SPARSE else "auto")
    model.consolidate(X, y, batch_size=4)
    assert_penalty_is(model, np.transpose(gradients) @ gradients / 6)


def test_labels_drawn_from_a_vocabulary_follow_the_prediction():
    classes, likely = 333, {0: 0.1, 63: 0.2, 64: 0.3, 200: 0.15, 332: 0.25}
    p = np.zeros(classes)
    p[list(likely)] = list(likely.values())
    network = keras.Sequential([keras.Input((2, 1)), layers.Dense(classes)])
    network.set_weights([np.zeros((1, classes)), np.log(p + 1e-30)])
    model = exact_model(network, structure="diagonal", estimator="sampled")
    model.consolidate(np.zeros((8000, 2, 1)), np.zeros((8000, 2)))
    np.testing.assert_allclose(model.fisher_diagonal()[1], p * (1 - p), rtol=0.08, atol=1e-9)


def test_several_outputs_with_loss_weights_and_sample_weights():
    x = keras.Input((4,))
    hidden = layers.Dense(3, "tanh")(x)
    outputs = [layers.Dense(3, name="kind")(hidden), layers.Dense(2, name="size")(hidden)]
    network = keras.Model(x, outputs)
    weights = np.linspace(0, 2, 6)

    def curvature(row, z):
        both = scipy.linalg.block_diag(3 * softmax_curvature(z[:3]), 0.5 * np.eye(2))
        return weights[row] * both

    loss_weights = {"loss_weights": {"kind": 3.0, "size": 0.5}}
    model = exact_model(network, {"kind": SPARSE, "size": "mse"}, compile=loss_weights)
    model.consolidate(X, {"size": np.zeros((6, 2)), "kind": Y}, sample_weight=weights)
    assert_penalty_is(model, gauss_newton(network, X, curvature))


def test_labels_per_time_step_with_padding_and_ignored_steps():
    tokens = np.array([[1, 2, 3], [2, 1, 0], [3, 0, 0], [1, 1, 2]])
    y = np.array([[0, 1, 2], [1, -1, 0], [2, 0, 0], [-1, -1, -1]])
    valid = (tokens > 0) & (y >= 0)
    network = keras.Sequential(
        [
            keras.Input((None,), dtype="int32"),
            layers.Embedding(4, 2, mask_zero=True),
            layers.Dense(3),
        ]
    )

    def curvature(row, z):
        shares = valid[row] / max(valid[row].sum(), 1)
        steps = zip(shares, z.reshape(3, 3), strict=True)
        return scipy.linalg.block_diag(*(share * softmax_curvature(step) for share, step in steps))

    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1)
    model = exact_model(network, loss, estimator="exact", structure="diagonal")
    model.consolidate(tokens, y)
    assert_diagonal_is(model, np.diag(gauss_newton(network, tokens, curvature)))
    model.consolidate(tokens[:, :2], y[:, :2])  # another length
    assert np.isfinite(flat(model.fisher_diagonal())).all()


def test_class_weights_datasets_and_subsamples():
    network, weights = mlp(), {0: 3.0, 2: 0.5}
    expected = gauss_newton(network, X, lambda i, z: weights.get(Y[i], 1) * softmax_curvature(z))
    model = exact_model(network)
    dataset = tf.data.Dataset.from_tensor_slices((X, Y)).batch(4)
    model.consolidate(dataset, class_weight=weights)
    assert_penalty_is(model, expected)

    subsamples = []
    for data in ((X, Y), (dataset.filter(lambda *_: True),)):
        model.reset()
        model.consolidate(*data, max_examples=1)
        subsamples.append(flat(model.fisher_diagonal()))
    np.testing.assert_allclose(*subsamples, rtol=1e-5)
    rows = [np.diag(gauss_newton(network, X[i : i + 1])) for i in range(6)]
    assert sum(np.allclose(subsamples[0], row, rtol=1e-3) for row in rows) == 1


def test_an_estimator_that_the_loss_does_not_allow():
    with pytest.raises(ValueError, match='estimator="empirical"'):
        exact_model(loss="mae", estimator="exact").consolidate(X, np.eye(3)[Y])
