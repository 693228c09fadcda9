"""Each tap's per-example gradients, squares and factors, against one backward pass per row."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

from keras_shift.compat import internals
from keras_shift.fisher.gradients import ExampleGradients, ForwardPass
from keras_shift.fisher.likelihoods import RowNoise
from keras_shift.fisher.plan import make_plan

ROWS = 3
RNG = np.random.default_rng(0)
TOKENS = np.array([[1, 1, 2, 1], [3, 0, 0, 0], [2, 4, -1, 2]], "int32")  # -1 is the last token


def normal(*shape):
    return RNG.normal(size=(ROWS, *shape)).astype("float32")


class Applied(keras.Model):
    """`use(layer, x)`, through a curve so that each row's gradient differs."""

    def __init__(self, layer, use=lambda layer, x: layer(x)):
        super().__init__()
        self.layer, self.use = layer, use

    def call(self, x):
        return ops.sin(self.use(self.layer, x))


def built(layer, x, use=lambda layer, x: layer(x), lora=False):
    network = Applied(layer, use)
    network(x)
    if lora:
        for inner in internals.all_layers(layer):
            if hasattr(inner, "enable_lora"):
                inner.enable_lora(2, lora_alpha=3)
    for weight in network.trainable_weights:  # zero biases and adapters would hide mistakes
        weight.assign(RNG.normal(size=weight.shape) / 2)
    return network


def loss(_, y_pred):
    return ops.sum(y_pred, list(range(1, len(y_pred.shape))))


def row_gradients(network, x, weights):
    found = []
    for row in range(ROWS):
        with tf.GradientTape() as tape:
            tape.watch([weight.value for weight in weights])
            value = loss(None, network(x[row : row + 1], training=False))
        gradients = tape.gradient(value, [weight.value for weight in weights])
        found.append([tf.convert_to_tensor(gradient).numpy() for gradient in gradients])
    return {id(weight): np.array(rows) for weight, *rows in zip(weights, *found, strict=True)}


def check(network, x, weights=None, any_length=False, jit_compile=False):
    """Hold everything that structures ask for to the reference, and return the plan."""
    weights = weights or network.trainable_weights
    shape = [None, *([None] * (x.ndim - 2) if any_length else x.shape[1:-1]), x.shape[-1]]
    spec = tf.TensorSpec([None, None] if any_length and x.ndim == 2 else shape, x.dtype)
    plan = make_plan(network, weights, spec)
    matrices = [matrix for tap in plan.taps for matrix in tap.matrices]
    model = keras.Model()
    model.network = network
    model.compile(loss=loss)
    model.compute_loss(x, np.zeros(ROWS), network(x))

    @tf.function(input_signature=[spec], autograph=False, jit_compile=jit_compile)
    def measure(x):
        rows = tf.range(tf.shape(x)[0], dtype=tf.int64)
        forward = ForwardPass(model, plan, (x, rows, None), "empirical", RowNoise(0, rows))
        gradients = ExampleGradients(forward, tf.constant(0))
        factors = [gradients.factors(matrix.weights) for matrix in matrices]
        return gradients.flat(weights), gradients.squares(weights), factors

    def assert_close(actual, expected):
        np.testing.assert_allclose(actual, expected, rtol=2e-4, atol=2e-5 * np.abs(expected).max())

    flat, squares, factors = measure(x)
    expected = row_gradients(network, x, weights)
    assert_close(flat, np.hstack([rows.reshape(ROWS, -1) for rows in expected.values()]))
    for actual, rows in zip(squares, expected.values(), strict=True):
        assert actual.shape == rows.shape[1:]
        np.testing.assert_allclose(actual, np.square(rows).sum(0), rtol=5e-4, atol=1e-6)
    for (inputs, outputs), matrix in zip(factors, matrices, strict=True):
        m = np.hstack([expected[id(w)].reshape(ROWS, -1, matrix.units) for w in matrix.weights])
        assert m.shape[1] == matrix.fan_in
        assert_close(inputs, np.einsum("riu,rju->ij", m, m))
        assert_close(outputs, np.einsum("riu,riv->uv", m, m))
    return plan


def sides(plan):
    assert not plan.untapped
    return [(matrix.fan_in, matrix.units) for tap in plan.taps for matrix in tap.matrices]


def einsum(equation, shape, bias=None):
    return layers.EinsumDense(equation, shape, "tanh", bias_axes=bias)


FIRST = {"data_format": "channels_first"}

# The layer, one row's shape, the matrices' sides, and their sides with a LoRA adapter of rank 2.
LAYERS = {
    "dense": (lambda: layers.Dense(3, "tanh"), (4,), [(5, 3)], [(4, 2), (3, 3)]),
    "dense, few steps": (lambda: layers.Dense(6), (2, 5), [(6, 6)], None),
    "dense, many steps": (lambda: layers.Dense(5), (6, 4), [(5, 5)], [(4, 2), (3, 5)]),
    "heads": (lambda: einsum("abc,cde->abde", (2, 2, 3), "de"), (2, 4), [(5, 6)], [(4, 4), (2, 3)]),
    "merged heads": (lambda: einsum("abcd,cde->abe", (5, 3), "e"), (5, 2, 2), [(5, 3)], None),
    "left ellipsis": (lambda: einsum("...a,ab->...b", 3, "b"), (2, 2, 4), [(5, 3)], None),
    "right ellipsis": (lambda: einsum("ab...,bc->ac...", 3, "c"), (4, 2), [(5, 3)], None),
    "reordered": (lambda: einsum("abcd,dbe->aec", (3, 2), "ce"), (2, 2, 4), [(8, 3)], None),
    "summed axis": (lambda: einsum("abc,cd->ad", 3), (2, 4), [(4, 3)], None),
    "transposed kernel": (lambda: einsum("abc,dc->abd", (2, 3), "d"), (2, 4), [(3, 4)], None),
    "kernel per step": (
        lambda: einsum("abc,bcd->abd", (2, 3), "bd"),
        (2, 4),
        [(8, 3)],
        [(8, 2), (2, 3)],
    ),
    "image": (
        lambda: layers.Conv2D(3, 2, 2, "same", activation="tanh"),
        (5, 4, 2),
        [(9, 3)],
        [(8, 2), (3, 3)],
    ),
    "many channels": (lambda: layers.Conv1D(3, 2, use_bias=False), (4, 5), [(10, 3)], None),
    "channels first": (lambda: layers.Conv2D(3, 2, **FIRST), (2, 4, 3), [(9, 3)], None),
    "grouped": (lambda: layers.Conv2D(6, 2, groups=2), (4, 3, 4), [(9, 6)], [(8, 2), (3, 6)]),
    "depthwise": (lambda: layers.DepthwiseConv2D(2, 2, "same", 2), (5, 4, 3), [(5, 6)], None),
    "one channel": (
        lambda: layers.DepthwiseConv2D(2, depth_multiplier=2),
        (3, 4, 1),
        [(5, 2)],
        None,
    ),
    "dilated": (
        lambda: layers.DepthwiseConv1D(2, dilation_rate=2, **FIRST),
        (3, 6),
        [(3, 3)],
        None,
    ),
    "separable": (
        lambda: layers.SeparableConv2D(3, 2, 2, "same", depth_multiplier=2, activation="tanh"),
        (5, 4, 2),
        [(4, 4), (5, 3)],
        None,
    ),
    "separable, 1D": (
        lambda: layers.SeparableConv1D(3, 2, use_bias=False, **FIRST),
        (2, 5),
        [(2, 2), (2, 3)],
        None,
    ),
    "rms": (layers.RMSNormalization, (2, 4), [], None),
    "rms, two axes": (lambda: layers.RMSNormalization(axis=[1, 2]), (2, 4), [], None),
    "layer norm, two axes": (lambda: layers.LayerNormalization([1, 3]), (2, 3, 4), [], None),
    "batch norm": (lambda: layers.BatchNormalization(1, center=False), (2, 3), [], None),
}


@pytest.mark.parametrize("name", LAYERS)
def test_each_kind_of_layer(name):
    make, shape, expected, _ = LAYERS[name]
    x = normal(*shape)
    assert sides(check(built(make(), x), x)) == expected


@pytest.mark.parametrize("name", [name for name, case in LAYERS.items() if case[3]])
def test_lora(name):
    make, shape, _, expected = LAYERS[name]
    x = normal(*shape)
    assert sides(check(built(make(), x, lora=True), x)) == expected


def test_any_choice_of_a_lora_layers_weights():
    x, layer = normal(4), layers.Dense(3)
    network = built(layer, x, lora=True)
    ((base, down, up, _),) = internals.adapters(layer)
    assert sides(check(network, x, [base, layer.bias])) == [(5, 3)]
    assert sides(check(network, x, [base, layer.bias, down, up])) == [(4, 3), (4, 2), (3, 3)]
    assert sides(check(network, x, [layer.bias])) == []


@pytest.mark.parametrize(("lora", "expected"), [(False, []), (True, [(2, 3)])])
def test_tokens_that_repeat_within_a_row_and_between_calls(lora, expected):
    network = built(layers.Embedding(5, 3), TOKENS, lambda e, x: e(x) * e(x[:, :1]), lora)
    assert sides(check(network, TOKENS, any_length=lora)) == expected


@pytest.mark.parametrize("name", ["dense, few steps", "image", "depthwise"])
def test_layers_that_are_called_twice_on_inputs_of_any_length(name):
    make, shape, expected, _ = LAYERS[name]
    x = normal(*shape)
    network = built(make(), x, lambda layer, x: layer(x) * layer(x * x))
    assert sides(check(network, x, any_length=True)) == expected


def test_a_dense_layer_on_whole_numbers():
    assert sides(check(built(layers.Dense(2), TOKENS), TOKENS)) == [(5, 2)]


def test_two_calls_whose_forms_differ():
    x = normal(6, 4)
    network = built(layers.Dense(5), x, lambda layer, x: layer(x) * layer(x[:, :1]) + layer(-x))
    assert sides(check(network, x)) == [(5, 5)]


@pytest.mark.parametrize(
    ("layer", "lora"),
    [
        (lambda: layers.MultiHeadAttention(2, 3), False),
        (lambda: layers.GroupQueryAttention(3, 2, 1), True),
    ],
)
def test_attention(layer, lora):
    x = normal(3, 4)
    network = built(layer(), x, lambda attend, x: attend(x, x, use_causal_mask=True), lora)
    assert len(sides(check(network, x))) == (8 if lora else 4)


@pytest.mark.parametrize(
    ("use", "is_tapped"),
    [
        (lambda e, x: x + e(ops.arange(ops.shape(x)[1])), True),
        (lambda e, x: x * e(ops.arange(ops.shape(x)[1])[None]), True),
        (lambda e, x: x + ops.cumsum(e(ops.arange(ops.shape(x)[1])), 0), False),
        (lambda e, x: (x + (p := e(ops.arange(ops.shape(x)[1])))) * ops.sum(p), False),
    ],
)
def test_positions_are_tapped_only_if_they_are_broadcast_over_the_rows(use, is_tapped):
    x = normal(4, 3)
    plan = check(built(layers.Embedding(5, 3), x, use), x, any_length=True)
    assert bool(plan.taps) == is_tapped


def test_a_subclass_that_changes_its_kernel_gets_no_tap():
    class Doubled(layers.Dense):
        @property
        def kernel(self):
            return 2 * super().kernel

    x = normal(4)
    assert not check(built(Doubled(3), x), x).taps


def test_the_taps_compile_with_xla():
    stack = [layers.Embedding(5, 4), layers.SeparableConv1D(2, 2), layers.Conv1D(2, 2)]
    assert sides(check(built(keras.Sequential(stack), TOKENS), TOKENS, jit_compile=True))


def test_the_batch_size_allows_for_attentions_scores():
    x = np.zeros((1, 300, 2), "float32")
    network = built(layers.MultiHeadAttention(4, 1), x, lambda attend, x: attend(x, x))
    plan = make_plan(network, network.trainable_weights, tf.TensorSpec([None, 300, 2]))
    assert plan.floats_per_example > 4 * 300**2
