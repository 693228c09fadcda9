"""Every operation of the Fisher pass and of `trace_strength` has a kernel for GPUs."""

from functools import cache

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops
from tensorflow.python.framework import kernels

from keras_shift.fisher.gradients import ExampleGradients, ForwardPass
from keras_shift.fisher.likelihoods import RowNoise
from keras_shift.fisher.plan import make_plan
from keras_shift.fisher.trace import summed_trace
from reference import SPARSE, fisher_model

pytestmark = pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="no GPU kernels to list")

TOKENS = np.ones((2, 4), "int32")

kernels_of = cache(kernels.get_registered_kernels_for_op)


def has_gpu_kernel(node):
    def allows(constraint):
        value = node.attr[constraint.name]
        return set(value.list.type or [value.type]) <= set(constraint.allowed_values.list.type)

    return any(
        kernel.device_type in ("GPU", "DEFAULT") and all(map(allows, kernel.constraint))
        for kernel in kernels_of(node.op).kernel
    )


def without_gpu_kernel(function):
    graph = tf.function(function, autograph=False).get_concrete_function().graph.as_graph_def()
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
    text = tf.string.as_datatype_enum  # the messages of assertions, which stay on the host
    nodes = [node for node in nodes if not (node.op == "Const" and node.attr["dtype"].type == text)]
    return {(node.op, str(node.attr.get("T"))) for node in nodes if not has_gpu_kernel(node)}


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


def test_the_check_can_fail():
    assert without_gpu_kernel(lambda: tf.strings.as_string(1.0))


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

    assert not without_gpu_kernel(measure)
