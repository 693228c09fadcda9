import keras
import numpy as np
import pytest
from keras import layers

import keras_shift as ks
from keras_shift.diagnostics import feature_statistics, plot_feature_statistics

GROUPS = np.tile(["near", "far"], 200)
X = np.random.default_rng(0).normal(size=(400, 6, 4)).astype("float32")
X[GROUPS == "far"] = 3 * X[GROUPS == "far"] + 5


def network(*steps):
    model = keras.Sequential([keras.Input((6, 4)), *steps])
    rng = np.random.default_rng(1)
    model.set_weights([rng.uniform(0.5, 2, weight.shape) for weight in model.weights])
    return model


def test_fixed_statistics_match_numpy_layer_by_layer():
    model = network(layers.BatchNormalization(name="a"), layers.BatchNormalization(name="b"))
    found = feature_statistics(model, X, GROUPS, batch_size=64)
    x, normalized = X, []
    for gamma, beta, mean, variance in (layer.get_weights() for layer in model.layers):
        normalized.append((x - mean) / np.sqrt(variance + 1e-3))
        x = gamma * normalized[-1] + beta
    by_group = np.concatenate(normalized, axis=-1).reshape(200, 2, 6, 8)
    np.testing.assert_allclose(found.means, by_group.mean((0, 2)), atol=1e-4)
    np.testing.assert_allclose(found.deviations, by_group.std((0, 2)), atol=1e-4)
    assert found.groups == ("near", "far")
    assert [name[-1] for name in found.layers] == list("aaaabbbb")


def test_adaptive_statistics_come_from_the_other_half():
    model = network(layers.BatchNormalization(), layers.ReLU(), layers.BatchNormalization())
    found = feature_statistics(model, X, GROUPS, adaptive=True)
    # Two halves of 600 values differ in their means by sqrt(2 / 600) = 0.058 deviations.
    assert 0.02 < np.sqrt(np.square(found.means).mean()) < 0.12
    np.testing.assert_allclose(found.deviations, 1, atol=0.25)
    by_default = feature_statistics(ks.make_adaptive(model), X, GROUPS)
    np.testing.assert_allclose(by_default.means, found.means, atol=1e-5)


@pytest.mark.parametrize(
    ("make", "axes", "centred"),
    [
        (lambda: ks.layers.AdaptiveNormalization(averaging="instance", epsilon=1e-6), 1, True),
        (lambda: layers.LayerNormalization(epsilon=1e-6), 2, True),
        (lambda: layers.GroupNormalization(1, epsilon=1e-6), (1, 2), True),
        (lambda: layers.RMSNormalization(), 2, False),
    ],
)
def test_other_kinds_of_normalization(make, axes, centred):
    x = X - X.mean(axes, keepdims=True) * centred
    x = x / np.sqrt(np.square(x).mean(axes, keepdims=True))
    found = feature_statistics(network(make()), X)
    np.testing.assert_allclose(found.means[0], x.mean((0, 1)), atol=1e-3)
    np.testing.assert_allclose(found.deviations[0], x.std((0, 1)), atol=1e-3)


def test_padding_is_left_out():
    model = keras.Sequential(
        [keras.Input((None, 4)), layers.Masking(), layers.BatchNormalization()]
    )
    found = feature_statistics(model, np.pad(X, [(0, 0), (0, 5), (0, 0)]))
    np.testing.assert_allclose(found.means[0], X.mean((0, 1)), rtol=1e-3)


def test_what_cannot_be_measured_is_refused():
    with pytest.raises(ValueError, match="no normalization layer"):
        feature_statistics(network(layers.Dense(2)), X)
    model = network(layers.BatchNormalization())
    with pytest.raises(ValueError, match="no two halves"):
        feature_statistics(model, X[:3], GROUPS[:3], adaptive=True)
    with pytest.raises(ValueError, match="NaN"):
        feature_statistics(model, X * np.nan)


def test_histograms_share_their_bins_and_hold_every_channel():
    model = network(layers.BatchNormalization())
    found = {str(a): feature_statistics(model, X, GROUPS, adaptive=a) for a in (False, True)}
    axes = plot_feature_statistics(found).axes
    for ax in axes:
        assert sum(bar.get_height() for bar in ax.patches) == pytest.approx(100)
    assert [bar.get_x() for bar in axes[0].patches] == [bar.get_x() for bar in axes[2].patches]
    assert abs(max(axes[2].patches, key=lambda bar: bar.get_height()).get_x()) < 0.3


def test_batch_statistics_are_found_inside_a_custom_layer():
    class Block(keras.Layer):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

    def found(layer):
        return ks.diagnostics.has_batch_statistics(keras.Sequential([Block(layer)]))

    assert found(keras.layers.BatchNormalization())
    assert found(ks.layers.AdaptiveNormalization())
    assert not found(ks.layers.AdaptiveNormalization(averaging="instance"))
    assert not found(keras.layers.LayerNormalization())
