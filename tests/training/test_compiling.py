"""XLA compiles a model's step once, whatever the fragments' sizes, and that changes no result."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import keras_shift as ks
from reference import SPARSE, assert_same_weights, fisher_model, mlp, table

# At batch 8: a short last batch, one row over, no short batch, and no full one.
FRAGMENTS = [(*table(rows, rows), np.linspace(0.5, 1.5, rows)) for rows in (21, 65, 16, 5)]


def compiles(folder, work):
    """Whether XLA compiled anything during `work`, by TensorFlow's own profile."""
    options = tf.profiler.experimental.ProfilerOptions(host_tracer_level=1)
    with tf.profiler.experimental.Profile(str(folder), options):
        work()
    (profile,) = folder.rglob("*.xplane.pb")
    return b"RunBackend" in profile.read_bytes()


@pytest.mark.parametrize(
    "options", [{}, {"callbacks": [keras.callbacks.Callback()]}], ids=["in the loop", "through fit"]
)
def test_new_sizes_compile_nothing_and_change_nothing(options, tmp_path):
    histories = {True: [], False: []}

    def make(xla):
        compile = {"jit_compile": xla, "metrics": ["accuracy"], "weighted_metrics": ["accuracy"]}
        model = ks.DistributedModel(mlp(hidden=[layers.BatchNormalization()]), seed=0)
        model.compile("sgd", SPARSE, **compile)
        return model

    def learn(model, fragments):
        for epochs, fragment in enumerate(fragments, 1):
            histories[model.jit_compile] += model.fit_fragments(
                [fragment], epochs, 8, validation_data=table(9 + epochs), verbose=0, **options
            )

    fast, plain = make(True), make(False)
    assert compiles(tmp_path / "first", lambda: learn(fast, FRAGMENTS[:1]))
    assert not compiles(tmp_path / "later", lambda: learn(fast, FRAGMENTS[1:]))
    learn(plain, FRAGMENTS[:1])
    learn(plain, FRAGMENTS[1:])
    assert_same_weights(fast, plain, atol=2e-5)
    for found, expected in zip(*histories.values(), strict=True):
        assert found.history == {k: pytest.approx(v, abs=2e-5) for k, v in expected.history.items()}


def test_nor_do_they_with_rehearsal_and_remembered_statistics(tmp_path):
    def trained(xla):
        network = mlp(1, hidden=[layers.BatchNormalization(momentum=0.5)])
        compile = {"jit_compile": xla, "metrics": ["mae"]}
        options = {"rehearsal": "rows", "structure": "diagonal", "strength": 3, "seed": 0}
        model = fisher_model(network, "mse", "sgd", compile, **options)
        model.consolidate(*FRAGMENTS[0])
        return model, model.fit_fragments(FRAGMENTS[1:2], 2, 8, verbose=0)[0].history

    (fast, found), (plain, expected) = trained(True), trained(False)
    assert_same_weights(fast, plain, atol=2e-5)
    assert found == {name: pytest.approx(values, abs=2e-5) for name, values in expected.items()}
    assert not compiles(tmp_path, lambda: fast.fit_fragments(FRAGMENTS[2:], 1, 8, verbose=0))
