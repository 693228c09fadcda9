import keras
import numpy as np
import pytest
from keras import layers

from keras_shift.diagnostics import InvarianceProbe, decoding, plot_invariance, probe_invariance

GROUPS = np.repeat(["a", "b"], 250)
X = np.random.default_rng(0).normal(size=(500, 3)) + 4 * (GROUPS == "b")[:, None]


@pytest.fixture
def model():
    steps = [
        layers.BatchNormalization(name="norm"),
        layers.Dense(5, name="hidden"),
        layers.Dense(2),
    ]
    return keras.Sequential([keras.Input((3,)), *steps])


@pytest.fixture
def decoded(monkeypatch):
    """The values and the split that each decoder is given. None is trained."""
    calls = []
    monkeypatch.setattr(
        decoding, "decoding_accuracy", lambda x, labels, split, *_: calls.append((x, split)) or 0.0
    )
    return calls


def test_an_offset_shows_in_fixed_features_and_vanishes_from_adaptive_ones(model):
    fixed = probe_invariance(model, X, GROUPS, raw=False, epochs=3)
    adaptive = probe_invariance(model, X, GROUPS, adaptive=True, epochs=3)
    assert (fixed.raw, fixed.chance, fixed.test_rows) == (None, 0.5, 100)
    assert min(fixed.features, adaptive.raw) > 0.95
    assert adaptive.features < 0.65


def test_the_features_are_those_before_the_last_kernel_or_of_the_named_layer(model, decoded):
    probe_invariance(model, X, GROUPS)
    probe_invariance(model, X, GROUPS, layer="norm", raw=False)
    normalized = model.layers[0](X)
    for (found, _), expected in zip(
        decoded, [model.layers[1](normalized), X, normalized], strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_rows_kept_together_never_straddle_the_split(model, decoded):
    pictures = np.arange(500) % 250
    probe_invariance(model, X, GROUPS, keep_together=pictures, raw=False)
    sides = [set(pictures[rows]) for rows in decoded[0][1]]
    assert [len(side) for side in sides] == [150, 50, 50]
    assert len(set.union(*sides)) == 250


@pytest.mark.parametrize("shape", [(3,), (20, 3), (8, 8, 3)])
def test_there_is_a_decoder_for_vectors_sequences_and_images(shape):
    assert decoding.default_decoder(shape, 7)(np.zeros((2, *shape))).shape == (2, 7)


@pytest.mark.parametrize(
    ("groups", "options", "reason"),
    [
        (np.zeros(500), {}, "at least two groups"),
        (np.arange(500) < 3, {}, "3 row"),
        (GROUPS, {"keep_together": GROUPS}, "too few separate units"),
        (GROUPS, {"keep_together": [1]}, "one identifier for each"),
        (GROUPS, {"layer": "missing"}, "no layer called 'missing'"),
    ],
)
def test_bad_input_is_refused(model, groups, options, reason):
    with pytest.raises(ValueError, match=reason):
        probe_invariance(model, X, groups, **options)


def test_the_plot_places_each_model_and_both_reference_lines():
    results = {
        "Fixed": (InvarianceProbe(0.5, 0.75, 0.125, 100), 0.25),
        "Adaptive": (InvarianceProbe(0.25, None, 0.125, 100), 0.75),
    }
    (ax,) = plot_invariance(results).axes
    assert [points.get_offsets().tolist() for points in ax.collections] == [[[50, 25]], [[25, 75]]]
    assert [line.get_xdata()[0] for line in ax.lines] == [12.5, 75]


def test_a_models_label_stays_text_in_the_plot():
    label = r"_cost in $\nonsense$"
    figure = plot_invariance({label: (InvarianceProbe(0.5, None, 0.125, 100), 0.25)})
    figure.draw_without_rendering()
    assert [text.get_text() for text in figure.axes[0].get_legend().texts] == [label, "Chance"]
