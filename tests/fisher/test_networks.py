"""The exact Fisher of every kind of network, against one backward pass per row and output."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

import keras_shift as ks
from keras_shift.fisher.patches import patches, shifted_copies
from keras_shift.layers.channel_statistics import constant_statistics
from reference import (
    assert_diagonal_is,
    assert_penalty_is,
    exact_model,
    flat,
    gauss_newton,
    gradient,
    softmax_curvature,
    state,
)

RNG = np.random.default_rng(0)
VECTORS = RNG.normal(size=(5, 4)).astype("float32")
SEQUENCES = RNG.normal(size=(5, 3, 2)).astype("float32")
IMAGES = RNG.normal(size=(5, 6, 5, 2)).astype("float32")
TOKENS = np.array([[1, 1, 2], [3, 0, 0], [2, 4, 2], [4, 4, 4], [1, 3, 0]])


def stack(x, *middle):
    return keras.Sequential([keras.Input(x.shape[1:], dtype=x.dtype), *middle, layers.Dense(3)]), x


class Tied(keras.Model):
    """Uses one kernel twice, once outside its layer, and folds time into the batch."""

    def __init__(self):
        super().__init__()
        self.encode, self.steps, self.head = layers.Dense(3), layers.Dense(2), layers.Dense(3)

    def call(self, x):
        x = ops.matmul(ops.tanh(self.encode(x)), ops.transpose(self.encode.kernel))
        x = ops.reshape(self.steps(ops.reshape(x, (-1, 2))), (-1, 4))
        return self.head(ops.tanh(x))


class DenseCell(layers.Layer):
    state_size = 3

    def build(self, shape):
        self.dense = layers.Dense(3, "tanh")
        self.dense.build((None, shape[-1] + 3))

    def call(self, x, states):
        new = self.dense(ops.concatenate([x, states[0]], -1))
        return new, [new]


def shared():
    left, right, tower = keras.Input((4,)), keras.Input((4,)), layers.Dense(3, "tanh")
    network = keras.Model({"a": left, "b": right}, layers.Dense(3)(tower(left) * tower(right)))
    return network, {"a": VECTORS, "b": VECTORS[::-1].copy()}


def attention():
    x = keras.Input((3, 2))
    attended = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 2)(x, x))
    return keras.Model(x, layers.Dense(3)(layers.Flatten()(attended))), SEQUENCES


NETWORKS = {
    "frozen": lambda: stack(
        VECTORS,
        layers.Dense(4, "tanh", use_bias=False),
        layers.Dense(4, trainable=False),
        layers.Dropout(0.5),
    ),
    "convolutional": lambda: stack(
        IMAGES,
        layers.Conv2D(4, 3, strides=2, padding="same", activation="tanh"),
        layers.BatchNormalization(gamma_initializer="random_normal"),
        layers.DepthwiseConv2D(2),
        layers.Conv2D(2, 1),
        layers.GroupNormalization(1),
        layers.Flatten(),
    ),
    "recurrent": lambda: stack(TOKENS, layers.Embedding(5, 2, mask_zero=True), layers.LSTM(2)),
    "dense in a loop": lambda: stack(
        SEQUENCES, layers.TimeDistributed(layers.Dense(2)), layers.RNN(DenseCell())
    ),
    "attention": attention,
    "shared": shared,
    "tied": lambda: (Tied(), VECTORS),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_the_full_matrix_and_the_diagonal(name):
    network, x = NETWORKS[name]()
    y = np.arange(5) % 3
    full = exact_model(network, structure="full", estimator="exact")
    full.consolidate(x, y, batch_size=3)
    expected = gauss_newton(network, x)
    assert_penalty_is(full, expected)

    before = flat(network.get_weights())
    kronecker = exact_model(network, structure="kronecker", estimator="exact")
    kronecker.consolidate(x, y)
    assert_diagonal_is(kronecker, np.diag(expected))
    np.testing.assert_array_equal(flat(network.get_weights()), before)


def test_weights_without_a_trusted_tap_get_the_diagonal_penalty():
    model = exact_model(Tied(), structure="kronecker")
    model.consolidate(VECTORS, np.arange(5) % 3)
    kernel = model.network.encode.kernel
    kernel.assign(kernel + 1)
    assert float(model.penalty()) == pytest.approx(model.fisher_diagonal()[0].sum() / 2, rel=1e-5)


def test_tied_weights_are_found_under_a_strategy(mirrored):
    with mirrored.scope():
        model = exact_model(Tied(), structure="diagonal", estimator="exact")
        model.consolidate(VECTORS, np.arange(5) % 3)
    alone = Tied()
    alone(VECTORS)
    alone.set_weights(model.network.get_weights())
    assert_diagonal_is(model, np.diag(gauss_newton(alone, VECTORS)))


def test_adaptive_statistics_are_constants_of_the_whole_batch():
    network, x = stack(
        SEQUENCES,
        layers.Conv1D(2, 2),
        layers.PReLU(),  # no tap, so it goes one example at a time
        ks.layers.AdaptiveNormalization(),
        layers.Flatten(),
    )
    with tf.GradientTape(persistent=True) as tape, constant_statistics():
        logits = [tf.unstack(row) for row in tf.unstack(network(x))]
    expected = 0
    for row in logits:
        jacobian = np.array([gradient(tape, logit, network) for logit in row])
        expected += jacobian.T @ softmax_curvature(flat(row)) @ jacobian / len(x)

    model = exact_model(network)
    model.consolidate(x, np.arange(5) % 3)
    assert_penalty_is(model, expected)
    # Had the gradient passed through the mean, it would cancel a shift of all rows.
    assert model.fisher_diagonal()[1].min() > 1e-4
    model.fit(x, np.arange(5) % 3, verbose=0)
    assert np.isfinite(state(model)).all()


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (layers.Conv1D(2, 3, padding="causal", dilation_rate=2), (7, 3)),
        (layers.Conv1D(2, 1, strides=2), (7, 3)),
        (layers.Conv2D(2, (2, 3), strides=(3, 2), padding="same"), (7, 6, 3)),
        (layers.Conv2D(2, 2, dilation_rate=3, padding="same"), (5, 6, 1)),
        (layers.Conv2D(2, 3), (5, 6, 2)),
        (layers.Conv3D(2, 2, strides=2), (4, 5, 3, 2)),
    ],
)
def test_patches_times_the_kernel_is_the_convolution(layer, shape):
    x = tf.constant(RNG.normal(size=(2, *shape)), tf.float32)
    expected = layer(x)
    for unfolded in (patches(layer, x), tf.concat(shifted_copies(layer, x), -1)):
        product = unfolded @ tf.reshape(layer.kernel, [-1, 2])
        np.testing.assert_allclose(product, expected, atol=1e-5)
