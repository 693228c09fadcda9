"""Mixed precision learns as float32 does, and leaves the Fisher as it is in float32."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from reference import fisher_model, flat, table

X = table(192)[0]
FRAGMENTS = [(x, x[:, :3].argmax(1)) for x in np.split(X, [65])]


def make(policy, strategy, **settings):
    keras.utils.set_random_seed(0)
    with strategy.scope():
        network = keras.Sequential(
            [
                keras.Input((4,)),
                layers.Dense(8, "tanh", dtype=policy),
                layers.PReLU(dtype=policy),
                layers.Dense(3, dtype=policy),
            ]
        )
        return fisher_model(network, optimizer=keras.optimizers.SGD(0.2), **settings)


@functools.cache
def trained(policy, strategy):
    model = make(policy, strategy, structure="kronecker", strength=5)
    model.consolidate(*FRAGMENTS[0])
    fisher = flat(model.fisher_diagonal())
    logs = model.fit(*FRAGMENTS[1], epochs=8, shuffle=False, verbose=0).history
    return model, fisher, logs


def assert_learns_as_float32(policy, strategy):
    plain, expected_fisher, expected = trained("float32", tf.distribute.get_strategy())
    model, fisher, logs = trained(policy, strategy)
    is_scaled = isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer)
    assert is_scaled == (policy == "mixed_float16")
    assert model.network.layers[0].dtype_policy.name == policy
    np.testing.assert_allclose(fisher, expected_fisher, rtol=1e-4, atol=1e-7)
    assert expected["penalty"][-1] > 0.05
    for name in ("loss", "penalty"):
        assert logs[name][-1] == pytest.approx(expected[name][-1], rel=0.03)
    weights = (flat(each.network.get_weights()) for each in (model, plain))
    np.testing.assert_allclose(*weights, atol=0.02)


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_on_the_cpu(policy, replicas, mirrored):
    assert_learns_as_float32(policy, mirrored if replicas == 2 else tf.distribute.get_strategy())


def test_the_trace_term_and_the_compiled_loop():
    penalties = []
    for policy in ("float32", "mixed_float16"):
        model = make(policy, tf.distribute.get_strategy(), trace_strength=0.05)
        penalties.append(model.fit_fragments(FRAGMENTS, 4, verbose=0)[-1].history["penalty"][-1])
    assert penalties[1] == pytest.approx(penalties[0], rel=0.05)


@pytest.mark.filterwarnings("ignore:.*jit_compile")  # Keras warns from 3.16 on
def test_several_replicas_train_without_xla_when_it_is_asked_for(mirrored):
    models = [make("float32", mirrored, compile={"jit_compile": jit}) for jit in (True, False)]
    for model in models:
        model.fit(*FRAGMENTS[0], shuffle=False, verbose=0)
    np.testing.assert_array_equal(*(flat(model.network.get_weights()) for model in models))


def test_weights_in_half_precision_are_refused():
    with pytest.raises(ValueError, match="mixed_float16"):
        make("float16", tf.distribute.get_strategy()).consolidate(*FRAGMENTS[0])


def test_a_float64_network():
    single, double = (
        make(dtype, tf.distribute.get_strategy(), structure="kronecker")
        for dtype in ("float32", "float64")
    )
    double.network.set_weights(single.network.get_weights())
    for model in (single, double):
        model.fit_fragments(FRAGMENTS, verbose=0)
    weights = (flat(each.network.get_weights()) for each in (single, double))
    np.testing.assert_allclose(*weights, atol=1e-5)
