"""The Kronecker structure, against the partial traces of the dense Fisher's blocks."""

import keras
import numpy as np
import pytest
import scipy.linalg
from keras import layers

from keras_shift.fisher.structures import kronecker
from reference import assert_penalty_is, exact_model, gauss_newton, mlp, table


def factored(block, units, damping):
    """The Kronecker product that has the same partial traces as `block`, damped."""
    parts = block.reshape(-1, units, len(block) // units, units)
    inputs, outputs = np.einsum("iuju->ij", parts), np.einsum("iuiv->uv", parts)
    outputs = (1 - damping) * outputs / np.trace(block) + damping * np.eye(units) / units
    return np.kron(inputs, outputs)


def reference(network, fisher, damping, is_factored):
    blocks, start = [], 0
    for layer in network.layers:
        end = start + sum(weight.numpy().size for weight in layer.trainable_weights)
        block, start = fisher[start:end, start:end], end
        if is_factored(layer):
            blocks.append(factored(block, layer.kernel.shape[-1], damping))
        else:
            blocks.append(np.diag(np.diag(block)))
    return scipy.linalg.block_diag(*blocks)


@pytest.mark.parametrize("damping", [0, 0.3])
def test_convolutions_sequences_and_two_fragments(damping):
    network = keras.Sequential(
        [
            keras.Input((4, 3, 2)),
            layers.Conv2D(3, 2, activation="tanh"),
            layers.LayerNormalization(),
            layers.Dense(2, "tanh", use_bias=False),
            layers.Flatten(),
            layers.Dense(3),
        ]
    )
    x, y = np.random.default_rng(0).normal(size=(6, 4, 3, 2)).astype("float32"), np.arange(6) % 3
    model = exact_model(network, structure="kronecker", damping=damping)
    for rows in (slice(2), slice(2, 6)):
        model.consolidate(x[rows], y[rows])
    fisher = 2 * gauss_newton(network, x)  # 6 rows, over the mean fragment's 3
    assert_penalty_is(model, reference(network, fisher, damping, lambda x: hasattr(x, "kernel")))


def test_attention_has_factors_and_an_embedding_has_its_diagonal():
    tokens = keras.Input((3,), dtype="int32")
    embedded = layers.Embedding(4, 2, embeddings_initializer="orthogonal")(tokens)
    attended = layers.MultiHeadAttention(2, 2, output_shape=3)(embedded[:, :1], embedded)
    network, x = keras.Model(tokens, attended[:, 0]), np.array([[1, 1, 2], [3, 0, 2], [2, 3, 0]])
    model = exact_model(network, structure="kronecker")
    model.consolidate(x, np.arange(3))
    fisher = gauss_newton(network, x)
    blocks = [np.diag(np.diag(fisher)[:8])]
    for start, end, units in ((8, 20, 4), (20, 32, 4), (32, 44, 4), (44, 59, 3)):
        blocks.append(factored(fisher[start:end, start:end], units, model.damping))
    assert_penalty_is(model, scipy.linalg.block_diag(*blocks))


def test_factors_that_are_too_large_give_way_to_the_diagonal(monkeypatch):
    monkeypatch.setattr(kronecker, "MAX_SIDE", 5)  # the last layer has 5 inputs and a bias
    network, (x, y) = mlp(), table(6)
    model = exact_model(network, structure="kronecker", damping=0)
    model.consolidate(x, y)
    expected = reference(network, gauss_newton(network, x), 0, lambda layer: layer.units == 5)
    assert_penalty_is(model, expected)
