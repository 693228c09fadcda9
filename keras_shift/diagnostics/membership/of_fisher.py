"""Tests on the Fisher. A sum over few rows' gradients spans those gradients, and no others."""

from collections.abc import Sequence

import keras
import numpy as np
import scipy.linalg
import tensorflow as tf

from ...aliases import Tree
from ...compat import internals, replicas
from ...compat.specs import as_tensors
from ...fisher.posterior import Posterior
from ...fisher.structures import Block, Full, Kronecker
from ...fisher.weights import Weights

_RIDGE = 1e-5  # of the mean eigenvalue, and above float32's rounding
_MOST_BLOCKS = 4


def testable(posterior: Posterior) -> Sequence[Block]:
    """The blocks that are likeliest to have room to spare: the widest, with products in them."""
    blocks = [b for b in posterior.blocks if isinstance(b, Full | Kronecker) and b.diagonal().any()]
    return sorted(blocks, key=lambda block: -len(_matrix(block)))[:_MOST_BLOCKS]


def of_blocks(network: keras.Layer, blocks: Sequence[Block], x: Tree) -> np.ndarray:
    """How well each row's gradient lies in the span of the blocks."""
    weights = Weights(network)
    variables = [[weights.variables[key].value for key in block.shapes] for block in blocks]

    @tf.function(autograph=False)
    def vectors(row: Tree) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(variables)
            margin = _margin(keras.tree.flatten(network(row, training=False))[0])
        return list(map(_vector, blocks, tape.gradient(margin, variables, None, "zero")))

    rows = range(len(keras.tree.flatten(x)[0]))
    found = [vectors(as_tensors(replicas.cut(x, i, i + 1))) for i in rows]
    parts = zip(blocks, zip(*found, strict=True), strict=True)
    return np.sum([-np.log(_leverages(_matrix(b), np.array(each))) for b, each in parts], 0)


def _margin(output: tf.Tensor) -> tf.Tensor:
    """The lead of the first class over the second, whose gradient the Fisher has summed."""
    logits = internals.logits_of(output)
    values = tf.cast(tf.reshape(output if logits is None else logits, [-1]), tf.float32)
    if values.shape[0] == 1:
        return values[0]
    first, second = tf.unstack(tf.math.top_k(values, 2).values)
    return first - second


def _matrix(block: Block) -> np.ndarray:
    return block.arrays["matrix" if isinstance(block, Full) else "inputs"]


def _vector(block: Block, gradients: list[tf.Tensor]) -> tf.Tensor:
    """A row's gradient. For a Kronecker factor, a mix of its units', which is the layer's input."""
    units = block.units if isinstance(block, Kronecker) else 1
    mix = np.random.default_rng(0).normal(size=units).astype(np.float32)
    parts = {key: tf.cast(g, tf.float32) for key, g in zip(block.shapes, gradients, strict=True)}
    return tf.linalg.matvec(block.joined(parts, units), mix)


def _leverages(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """`vᵀ F⁻¹ v` for each unit vector, which is huge if any part of it lies outside the span."""
    matrix = matrix.astype(float) / np.trace(matrix) * len(matrix)
    units = vectors / (np.linalg.norm(vectors.astype(float), axis=1, keepdims=True) + 1e-300)
    solved = scipy.linalg.solve(matrix + _RIDGE * np.eye(len(matrix)), units.T, assume_a="sym")
    return np.abs((units * solved.T).sum(1)) + 1e-12
