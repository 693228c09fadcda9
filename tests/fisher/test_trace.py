"""`trace_strength` descends on the loss plus the trace of the batch's Fisher."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from keras.src.backend.tensorflow import rnn

import keras_shift as ks
from keras_shift.fisher.plan import make_plan
from keras_shift.fisher.trace import summed_trace
from reference import exact_model, flat, gauss_newton, mlp, table

X, Y = table(5)


def numpy_trace(theta):
    """The trace for `mlp()`, in closed form."""
    w1, b1, w2, b2 = np.split(theta, [20, 25, 40])
    w1, w2 = w1.reshape(4, 5), w2.reshape(5, 3)
    total = 0
    for x in X.astype(float):
        h = np.tanh(x @ w1 + b1)
        p = np.exp(h @ w2 + b2)
        p /= p.sum()
        curvature = np.diag(p) - np.outer(p, p)
        back = (1 - h**2)[:, None] * w2
        total += (1 + h @ h) * np.trace(curvature) + (1 + x @ x) * np.trace(
            back @ curvature @ back.T
        )
    return total / len(X)


def step(trace_strength, copies=1, **settings):
    model = exact_model(
        optimizer=keras.optimizers.SGD(1.0), trace_strength=trace_strength, **settings
    )
    x, y = np.tile(X, (copies, 1)), np.tile(Y, copies)
    logs = model.fit(x, y, batch_size=len(x), verbose=0).history
    return flat(model.network.get_weights()), logs["penalty"][0]


@pytest.mark.parametrize(
    ("estimator", "copies", "atol"), [("exact", 1, 1e-5), ("sampled", 4000, 5e-3)]
)
def test_one_step_follows_the_closed_form(estimator, copies, atol):
    theta = flat(mlp().get_weights())
    slope = [(numpy_trace(theta + h) - numpy_trace(theta - h)) / 2e-5 for h in 1e-5 * np.eye(43)]
    weights, penalty = step(0.1, copies, estimator=estimator)
    assert penalty == pytest.approx(0.1 * numpy_trace(theta), abs=atol)
    np.testing.assert_allclose(step(0.0)[0] - weights, 0.1 * np.array(slope), atol=atol)


@pytest.mark.slow
def test_weights_without_a_tap_are_estimated_without_bias():
    network = keras.Sequential([keras.Input((2, 2)), layers.SimpleRNN(2), layers.Dense(3)])
    x = X.reshape(5, 2, 2)
    model = exact_model(network, optimizer=keras.optimizers.SGD(0.0), trace_strength=1.0)
    logs = model.fit(np.tile(x, (600, 1, 1)), np.tile(Y, 600), 5, shuffle=False, verbose=0).history
    assert logs["penalty"][0] == pytest.approx(np.trace(gauss_newton(network, x)), rel=0.05)


def test_tokens_and_attention_are_exact_and_have_the_traces_gradient():
    tokens = np.array([[1, 1, 2], [3, 0, 2], [2, 3, 2], [0, 0, 0], [1, 3, 0]])
    inputs = keras.Input((3,), dtype="int32")
    embedded = layers.Embedding(4, 2, embeddings_initializer="orthogonal")(inputs)
    attended = layers.MultiHeadAttention(1, 2, output_shape=3)(embedded[:, :1], embedded)
    network = keras.Model(inputs, attended[:, 0])
    network.layers[1].enable_lora(1, b_initializer="ones")
    trace, slope = traced(network, tokens)()
    assert float(trace) == pytest.approx(5 * np.trace(gauss_newton(network, tokens)), rel=1e-4)

    def trace_at(move):
        for weight, direction in zip(network.trainable_weights, slope, strict=True):
            weight.assign_add(move * direction / np.linalg.norm(flat(slope)))
        return 5 * np.trace(gauss_newton(network, tokens))

    difference = (trace_at(0.003) - trace_at(-0.006)) / 0.006
    assert difference == pytest.approx(np.linalg.norm(flat(slope)), rel=0.01)


def traced(network, x):
    """A graph of the exact trace of `x` and its gradient, without the rest of a training step."""
    model, weights = exact_model(network), network.trainable_weights
    model.compute_loss(x, Y, tf.zeros([5, 3]))
    plan = make_plan(network, weights, tf.TensorSpec.from_tensor(tf.constant(x)))

    @tf.function(autograph=False)
    def trace_and_slope():
        with tf.GradientTape() as tape:
            trace = summed_trace(model, plan, (tf.constant(x), tf.constant(Y), None), "exact", 2)
        return trace, [tf.convert_to_tensor(g) for g in tape.gradient(trace, weights)]

    return trace_and_slope


def test_recurrent_layers_leave_cudnn_which_has_no_second_derivative(monkeypatch):
    x, recurrent = X.reshape(5, 2, 2), layers.GRU(2, use_cudnn=True)
    monkeypatch.setattr(rnn, "_is_gpu_available", lambda: True)
    network = keras.Sequential([keras.Input((2, 2)), recurrent, layers.Dense(3)])
    _, slope = traced(network, x)()  # a cuDNN operation could not even run here
    assert np.abs(slope[0]).max() > 0
    graph = tf.function(network).get_concrete_function(x).graph
    assert "CudnnRNNV3" in {op.type for op in graph.get_operations()}  # training still uses it


def pooling_model(policy, **compile):
    keras.utils.set_random_seed(0)
    stack = [
        layers.Conv1D(2, 1, dtype=policy),
        ks.layers.AdaptiveNormalization(dtype=policy),  # where the replicas take turns
        layers.MaxPooling1D(dtype=policy),
        layers.Flatten(dtype=policy),
        layers.Dense(3, dtype=policy),
    ]
    network = keras.Sequential([keras.Input((4, 1)), *stack])
    return exact_model(network, optimizer="sgd", compile=compile, trace_strength=1.0)


def first_penalty(model):
    return model.fit(X[..., None], Y, verbose=0).history["penalty"][0]


def test_the_trace_is_in_full_precision_and_on_replicas_reduces_no_int32(mirrored, monkeypatch):
    expected = first_penalty(pooling_model("float32"))

    # XLA has max pooling's second derivative in float32 alone.
    model = pooling_model("mixed_bfloat16", jit_compile=True)
    assert first_penalty(model) == pytest.approx(expected, rel=1e-5)
    assert {layer.compute_dtype for layer in model.network.layers} == {"bfloat16"}

    reduced, all_reduce = set(), tf.distribute.ReplicaContext.all_reduce

    def noted(context, operation, value, options=None):
        reduced.update(tensor.dtype for tensor in tf.nest.flatten(value))
        return all_reduce(context, operation, value, options)

    monkeypatch.setattr(tf.distribute.ReplicaContext.__base__, "all_reduce", noted)
    with mirrored.scope():
        model = pooling_model("mixed_bfloat16")
    assert first_penalty(model) == pytest.approx(expected, rel=1e-5)
    assert tf.float32 in reduced
    assert tf.int32 not in reduced  # workers with GPUs refuse it
