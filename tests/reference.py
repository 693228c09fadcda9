"""Slow, dense references for the Fisher, and the small networks that tests share."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import keras_shift as ks

SPARSE = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def flat(arrays):
    return np.concatenate([np.ravel(array) for array in arrays]).astype(float)


def mlp(outputs=3, activation=None, hidden=(), seed=0):
    keras.utils.set_random_seed(seed)
    return keras.Sequential(
        [keras.Input((4,)), layers.Dense(5, "tanh"), *hidden, layers.Dense(outputs, activation)]
    )


def table(rows, seed=0, classes=3):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, 4)).astype("float32"), rng.integers(classes, size=rows)


def blobs(rows, classes, seed=0):
    """Rows of up to four classes that lie well apart."""
    y = np.resize(classes, rows)
    return table(rows, seed)[0] + 4 * np.eye(4, dtype="float32")[y], y


def fisher_model(network=None, loss=SPARSE, optimizer="adam", compile=None, **settings):
    model = ks.FisherModel(mlp() if network is None else network, **settings)
    model.compile(optimizer=optimizer, loss=loss, **(compile or {}))
    return model


def exact_model(*args, **settings):
    """One whose Fisher is that of the rows themselves, as the references' is."""
    return fisher_model(*args, measure_on="rows", **settings)


def gradient(tape, scalar, network):
    found = tape.gradient(scalar, network.trainable_weights, unconnected_gradients="zero")
    return flat(tf.convert_to_tensor(part) for part in found)


def jacobians(network, x):
    """For each row, the outputs and their Jacobian, by one backward pass per output."""
    for row in range(len(keras.tree.flatten(x)[0])):
        one = keras.tree.map_structure(lambda a, row=row: tf.constant(a[row : row + 1]), x)
        with tf.GradientTape(persistent=True) as tape:
            outputs = keras.tree.flatten(network(one, training=False))
            outputs = tf.unstack(tf.concat([tf.reshape(part, [-1]) for part in outputs], 0))
        yield flat(outputs), np.array([gradient(tape, output, network) for output in outputs])


def softmax_curvature(logits):
    p = np.exp(logits - logits.max())
    p /= p.sum()
    return np.diag(p) - np.outer(p, p)


def gauss_newton(network, x, curvature=lambda row, outputs: softmax_curvature(outputs)):
    """The mean over the rows of `Jᵀ H J`."""
    pairs = enumerate(jacobians(network, x))
    return np.mean([j.T @ curvature(row, outputs) @ j for row, (outputs, j) in pairs], 0)


def penalty_after(model, move):
    """The penalty with the weights moved by a flat vector; the weights are put back."""
    weights = model.network.trainable_weights
    before = [weight.numpy() for weight in weights]
    parts = np.split(move, np.cumsum([array.size for array in before])[:-1])
    for weight, array, part in zip(weights, before, parts, strict=True):
        weight.assign(array + part.reshape(array.shape))
    penalty = float(model.penalty())
    for weight, array in zip(weights, before, strict=True):
        weight.assign(array)
    return penalty


def assert_penalty_is(model, matrix, rtol=2e-4):
    """Hold the penalty to `½ Δᵀ matrix Δ` in several random directions."""
    for move in np.random.default_rng(1).normal(size=(4, len(matrix))):
        np.testing.assert_allclose(penalty_after(model, move), move @ matrix @ move / 2, rtol=rtol)


def assert_diagonal_is(model, diagonal, rtol=2e-4):
    np.testing.assert_allclose(
        flat(model.fisher_diagonal()), diagonal, rtol=rtol, atol=1e-6 * np.max(diagonal)
    )


def state(model):
    optimizer = model.optimizer.variables if model.optimizer.built else []
    return flat(variable.numpy() for variable in [*model.variables, *optimizer])


def assert_same_weights(first, second, atol=1e-6):
    first, second = (getattr(model, "network", model).get_weights() for model in (first, second))
    np.testing.assert_allclose(flat(first), flat(second), atol=atol, rtol=0)
