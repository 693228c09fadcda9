"""`trace_strength` descends on the loss plus the trace of the batch's Fisher."""

import keras
import numpy as np
import pytest
from keras import layers

from reference import fisher_model, flat, gauss_newton, mlp, table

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
    model = fisher_model(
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


def test_weights_without_a_tap_are_estimated_without_bias():
    network = keras.Sequential([keras.Input((2, 2)), layers.SimpleRNN(2), layers.Dense(3)])
    x = X.reshape(5, 2, 2)
    model = fisher_model(network, optimizer=keras.optimizers.SGD(0.0), trace_strength=1.0)
    logs = model.fit(np.tile(x, (600, 1, 1)), np.tile(Y, 600), 5, shuffle=False, verbose=0).history
    assert logs["penalty"][0] == pytest.approx(np.trace(gauss_newton(network, x)), rel=0.05)
