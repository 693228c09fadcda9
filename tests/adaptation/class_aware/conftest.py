"""A classifier of three well separated classes, whose weights are set by hand."""

import keras
import numpy as np
import pytest
from keras import layers

import keras_shift as ks

FEATURES = 12
CENTRES = 1.5 * np.random.default_rng(0).normal(size=(3, FEATURES))


class Task:
    """Draws rows about `CENTRES`, and builds the nearest-centre classifier behind a norm layer."""

    features = FEATURES
    offset = 6 * np.random.default_rng(1).normal(size=FEATURES)

    def __init__(self):
        self.rng = np.random.default_rng(2)

    def rows(self, y):
        y = np.asarray(y)
        return (CENTRES[y] + self.rng.normal(size=(*y.shape, FEATURES))).astype("float32"), y

    def balanced(self, count):
        return self.rows(np.arange(count) % 3)

    def network(self, *steps, activation=None, binary=False, before=(), use_bias=True):
        centres = CENTRES[:2] if binary else CENTRES
        kernel, bias = centres.T, -np.square(centres).sum(1) / 2
        if binary:
            kernel, bias = np.diff(kernel), np.diff(bias)
        dense = layers.Dense(len(bias), activation, use_bias=use_bias)
        norm = layers.BatchNormalization()
        network = keras.Sequential([keras.Input((*steps, FEATURES)), *before, norm, dense])
        mean, variance = centres.mean(0), centres.var(0) + 1
        norm.set_weights([np.sqrt(variance + norm.epsilon), mean, mean, variance])
        dense.set_weights([kernel, bias][: 1 + use_bias])
        return network


@pytest.fixture
def task():
    return Task()


@pytest.fixture(scope="session")
def trained():
    """A network, and the reference of 3,000 balanced rows."""
    task = Task()
    task.rng = np.random.default_rng(3)
    network = task.network()
    return network, ks.class_statistics(network, *task.balanced(3000), batch_size=1000)
