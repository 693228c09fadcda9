"""The check for operations that GPUs lack can fail, and every kind of layer's Fisher passes it."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops
from keras.src.backend.tensorflow import rnn

from gpu_graphs import HAS_REGISTRY, findings_of, watching_graphs
from keras_shift.fisher.gradients import ExampleGradients, ForwardPass
from keras_shift.fisher.likelihoods import RowNoise
from keras_shift.fisher.plan import make_plan
from keras_shift.fisher.trace import summed_trace
from reference import SPARSE, fisher_model

pytestmark = pytest.mark.skipif(not HAS_REGISTRY, reason="no GPU kernels to list")

TOKENS = np.ones((2, 4), "int32")


class EveryTap(keras.Model):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions, self.folded = (layers.Embedding(5, 4) for _ in range(3))
        self.attend = layers.MultiHeadAttention(2, 2)
        self.stack = [
            layers.Conv1D(4, 2, padding="same"),
            layers.Conv1D(4, 2, groups=2),
            layers.SeparableConv1D(4, 2, strides=2),
            layers.RMSNormalization(),
        ]
        self.heads = [layers.Dense(units) for units in (300, 1, 1)]

    def call(self, tokens):
        x = self.tokens(tokens) + self.positions(ops.arange(4))
        x += ops.reshape(self.folded(ops.ravel(tokens)), (-1, 4, 4))  # one example at a time
        x = self.attend(x, x)
        for layer in self.stack:
            x = layer(x)
        return [head(x) for head in self.heads]


def in_a_loop_in_a_call(operation, **options):
    def loop():
        step = lambda i: [i + tf.size(operation(tf.fill([i, i], 1.0))[0])]  # noqa: E731
        return tf.while_loop(lambda i: i < 2, step, [1])

    return lambda: tf.function(loop, autograph=False, **options)()


@pytest.mark.parametrize(
    ("operation", "jit_compile", "fault"),
    [
        (tf.linalg.sqrtm, False, "MatrixSquareRoot(T=float32) has no kernel"),
        (lambda x: tf.cumsum(tf.cast(x, tf.int8)), False, "Cumsum(T=int8, Tidx=int32) has no"),
        (tf.linalg.lu, True, "Lu(T=float32, output_idx_type=int32) has no XLA kernel"),
    ],
)
def test_a_missing_kernel_is_found_however_deep(operation, jit_compile, fault):
    (found,) = findings_of(in_a_loop_in_a_call(operation, jit_compile=jit_compile)).faults
    assert found.startswith(fault)


def test_only_xla_lacks_that_factorization():
    assert not findings_of(in_a_loop_in_a_call(tf.linalg.lu)).faults


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_an_int32_variable_under_xla_is_found(dtype):
    counter = tf.Variable(0, dtype=dtype)
    with watching_graphs() as findings:
        tf.function(lambda: counter.assign_add(1), jit_compile=True, autograph=False)()
    assert any("int32 variable" in fault for fault in findings.faults) == (dtype == "int32")


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_a_sum_of_int32_over_replicas_is_found(dtype, mirrored):
    def total():
        return tf.distribute.get_replica_context().all_reduce("SUM", tf.ones((), dtype))

    with watching_graphs() as findings:
        tf.function(lambda: mirrored.run(total), autograph=False)()
    assert any("add up int32" in fault for fault in findings.faults) == (dtype == "int32")


def test_the_fisher_pass_through_cudnn(monkeypatch):
    """It cannot run here, but it can be traced."""
    network = keras.Sequential([keras.Input((2, 2)), layers.LSTM(2)])
    model, y = fisher_model(network, "mse"), np.zeros((2, 2), "float32")
    model.compute_loss(None, y, y)
    monkeypatch.setattr(rnn, "_is_gpu_available", lambda: True)
    weights = network.trainable_weights
    plan = make_plan(network, weights, tf.TensorSpec([None, 2, 2]))

    def measure():
        batch = (tf.ones((2, 2, 2)), tf.constant(y), None)
        noise = RowNoise(tf.constant(0, tf.int64), tf.range(2, dtype=tf.int64))
        ExampleGradients(ForwardPass(model, plan, batch, "sampled", noise), 0).squares(weights)

    findings = findings_of(measure)
    assert "CudnnRNNBackpropV3" in findings.operations
    assert not findings.faults


def test_the_fisher_pass_and_the_trace():
    network, y = EveryTap(), [np.zeros((2, 1, 1), "float32")] * 3
    outputs = network(TOKENS)
    network.tokens.enable_lora(2)
    model = fisher_model(network, [SPARSE, "binary_crossentropy", "mse"])
    model.compute_loss(TOKENS, y, outputs)
    weights = network.trainable_weights
    plan = make_plan(network, weights, tf.TensorSpec([None, 4], tf.int32))

    def measure():
        batch = (tf.constant(TOKENS), list(map(tf.constant, y)), None)
        noise = RowNoise(tf.constant(0, tf.int64), tf.range(2, dtype=tf.int64))
        gradients = ExampleGradients(ForwardPass(model, plan, batch, "sampled", noise), 0)
        gradients.squares(weights), gradients.flat(weights)
        for matrix in (matrix for tap in plan.taps for matrix in tap.matrices):
            gradients.factors(matrix.weights)
        with tf.GradientTape() as tape:
            trace = summed_trace(model, plan, batch, "signs", 1)
        tape.gradient(trace, weights)

    assert not findings_of(measure).faults
