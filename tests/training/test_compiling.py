"""XLA compiles a model's step once, whatever the fragments' sizes, and that changes no result."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import keras_shift as ks
from keras_shift.training import padded_loop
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


class Centring(layers.Layer):
    """A layer of the user's that would mix padding into the real rows."""

    def call(self, x):
        return x - keras.ops.mean(x, axis=0)


@pytest.mark.parametrize(
    ("layer", "options"),
    [
        (layers.BatchNormalization, {}),
        (Centring, {}),
        (layers.BatchNormalization, {"callbacks": [keras.callbacks.Callback()]}),
    ],
    ids=["padded", "short batch without XLA", "through fit"],
)
def test_new_sizes_compile_nothing_and_change_nothing(layer, options, tmp_path, monkeypatch):
    monkeypatch.setattr(padded_loop, "_BLOCK_STEPS", 6)  # so that a block can end inside an epoch
    histories = {True: [], False: []}

    def make(xla):
        compile = {"jit_compile": xla, "metrics": ["accuracy"], "weighted_metrics": ["accuracy"]}
        model = ks.DistributedModel(mlp(hidden=[layer()]), seed=0)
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


def test_padding_stays_out_of_rehearsal_and_of_remembered_statistics(tmp_path):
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


def centred_by_an_operation():
    x = keras.Input((4,))
    return keras.Model(x, layers.Dense(3)(x - keras.ops.mean(x, axis=0)))


class OwnStep(ks.DistributedModel):
    def train_step(self, data):
        return super().train_step(data)


@pytest.mark.parametrize(
    ("make", "compile", "pads"),
    [
        (lambda: ks.FisherModel(ks.networks.mlp(4, 3, normalization="batch")), {}, True),
        (lambda: ks.DistributedModel(centred_by_an_operation()), {}, False),
        (lambda: ks.DistributedModel(mlp(activation=lambda x: x - x[:1])), {}, False),
        (lambda: ks.DistributedModel(mlp(hidden=[layers.ActivityRegularization(1)])), {}, False),
        (lambda: ks.DistributedModel(mlp()), {"loss": lambda y, p: keras.ops.std(p)}, False),
        (lambda: ks.DistributedModel(mlp()), {"metrics": [lambda y, p: keras.ops.max(p)]}, False),
        (lambda: ks.FisherModel(mlp(), trace_strength=1), {}, False),
        (lambda: ks.DIWModel(mlp()), {}, False),
        (lambda: OwnStep(mlp()), {}, False),
    ],
)
def test_a_model_is_padded_only_if_its_rows_are_known_to_stay_apart(make, compile, pads):
    model = make()
    model.compile("sgd", **{"loss": SPARSE, "jit_compile": True} | compile)
    extras = {"target_data": table(5)} if isinstance(model, ks.DIWModel) else {}
    model.fit(*table(5), epochs=0, verbose=0, **extras)
    assert model._trainer._can_pad == pads
