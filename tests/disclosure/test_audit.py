"""`ks.diagnostics.audit`, `keras-shift audit`, and what `train` says and refuses."""

import json

import keras
import numpy as np
import pytest
from keras import layers

import keras_shift as ks
from reference import fisher_model, state

RNG = np.random.default_rng(0)
(X, OTHERS, UNSEEN), Y = RNG.normal(size=(3, 100, 40)).astype("float32"), np.arange(100) % 2


def learned(epochs=1, **settings):
    network = keras.Sequential([keras.Input((40,)), layers.Dense(40, "relu"), layers.Dense(2)])
    model = fisher_model(network, optimizer=keras.optimizers.Adam(0.01), seed=0, **settings)
    model.fit_fragments([(X[:30], Y[:30])], epochs, verbose=0)
    return model


@pytest.mark.parametrize(
    ("settings", "test"),
    [
        ({"measure_on": "rows"}, "Fisher"),
        ({"measure_on": "rows", "structure": "kronecker"}, "Fisher"),
        ({"rehearsal": "rows"}, "kept rows"),
    ],
)
def test_it_catches_real_rows_with_no_labels(settings, test):
    model = learned(**settings)
    before, audit = state(model), ks.diagnostics.audit(model, X[:30], OTHERS)
    assert audit.membership_auc == audit.tests[test] > 0.99
    assert audit.rows_held == 30 * (test == "kept rows")
    assert ("holds 30 of the 30" if audit.rows_held else "tells who") in str(audit)
    np.testing.assert_array_equal(state(model), before)


def test_it_finds_what_weights_and_moments_tell_and_nothing_in_other_rows():
    models = [learned(100, rehearsal="moments") for _ in range(3)]
    found = [ks.diagnostics.audit(m, X[:30], OTHERS, y=Y[:30], y_others=Y).tests for m in models]
    weights, means, fisher = (
        np.mean([t[k] for t in found]) for k in ("weights", "means", "Fisher")
    )
    assert min(weights, means) > 0.8 > fisher
    model = models[0]
    none = ks.diagnostics.audit(model, UNSEEN, OTHERS, y=Y, y_others=Y)
    assert none.membership_auc < none.by_chance < 0.6
    assert none.sentences[0] == "No test told who was in the data."


def test_what_it_cannot_audit_is_refused():
    with pytest.raises(ValueError, match="has learned a fragment"):
        ks.diagnostics.audit(fisher_model(), X, OTHERS)
    model = learned()
    with pytest.raises(ValueError, match="at least 4"):
        ks.diagnostics.audit(model, X, OTHERS[:3])
    with pytest.raises(ValueError, match="or for neither"):
        ks.diagnostics.audit(model, X, OTHERS, y=Y)


def test_the_commands(command, patients, tmp_path):
    for name, seed in (("in", 0), ("out", 1)):
        patients(60, seed=seed).to_csv(tmp_path / f"{name}.csv", index=False)
    trained = command("train", "in.csv", "--epochs", 2, "--rehearsal", "rows", "--out", "m.keras")
    assert "An audit of the trial run: The file holds 48 of the 48" in " ".join(trained.out.split())
    audited = command("audit", "m.keras", "in.csv", "--others", "out.csv", "--json")
    assert (json.loads(audited.out)["rows_held"], json.loads(audited.out)["membership_auc"]) == (
        60,
        1,
    )
    assert "kept rows" in command("audit", "m.keras", "in.csv", "--others", "out.csv").out
    assert "Give --others rows" in command("audit", "m.keras", "out.csv", "--others", "in.csv").err


@pytest.mark.parametrize(
    ("rows", "arguments", "cause"),
    [
        (range(9), ["train"], "few has 9 different"),
        (range(9), ["init"], "few has 9 different"),
        ([0, 1, 2] * 9, ["train"], "few has 3 different"),
        (range(25), ["train", "--by", "ward"], "in few has 5 different"),
    ],
)
def test_a_site_of_under_ten_rows_is_refused(command, patients, tmp_path, rows, arguments, cause):
    table = patients(25).assign(ward=np.arange(25) // 20)
    table.iloc[list(rows)].to_csv(tmp_path / "few.csv", index=False)
    outcome = command(*arguments, "few.csv", "--target", "y", "--out", "m.keras")
    assert (outcome.status, cause in " ".join(outcome.err.split())) == (2, True)
    assert not (tmp_path / "m.keras").exists()
