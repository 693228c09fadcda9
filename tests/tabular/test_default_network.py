"""With its defaults, a model is never far behind a linear one, and says how sure it can be."""

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, r2_score, roc_auc_score

import keras_shift as ks
from keras_shift.tabular import ridge, teaching

pytestmark = pytest.mark.filterwarnings("ignore::keras_shift.data.DataWarning")


def table(rng, rows, columns):
    return pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")


def noisy(rows, columns=40, offset=0.0):
    rng = np.random.default_rng(rows)
    x = table(rng, rows + 4000, columns)
    x["y"] = np.where(rng.logistic(size=len(x)) < x.x0 + x.x1 + offset, "yes", "no")
    return x[:rows], x[rows:]


def in_turn(sites, **training):
    rows = pd.concat(site.assign(site=f"s{n}") for n, site in enumerate(sites))
    return ks.TabularModel.start(sites[0], target="y").trained_on(rows, by="site", **training)


def merged(sites):
    start = ks.TabularModel.start(sites[0], target="y")
    return ks.merge([start.trained_on(site) for site in sites], verbose=0)


def cut(rows, ends):
    return [rows[a:b] for a, b in zip([0, *ends], [*ends, None], strict=True)]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("learn", "rows", "ends", "offset"),
    [
        (in_turn, 2500, [], 0),
        slow(in_turn, 2500, [40, 2450], 0),
        slow(in_turn, 2500, [], -3),
        slow(in_turn, 600, range(60, 600, 60), 0),
        slow(merged, 2500, [800, 1600], 0),
        slow(merged, 2500, [2400, 2450], 0),
    ],
)
def test_noisy_rows_are_not_overfitted(learn, rows, ends, offset):
    train, test = noisy(rows, offset=offset)
    ours, truth = learn(cut(train, ends)).predict_proba(test)[:, 1], test.y == "yes"
    theirs = LogisticRegression().fit(train.drop(columns="y"), train.y)
    theirs = theirs.predict_proba(test.drop(columns="y"))[:, 1]
    assert roc_auc_score(truth, ours) > roc_auc_score(truth, theirs) - 0.02
    assert log_loss(truth, ours) < log_loss(truth, theirs) + 0.02
    assert (abs(ours - 0.5) > 0.49).mean() < (abs(theirs - 0.5) > 0.49).mean() + 0.02


@pytest.mark.parametrize(
    ("learn", "rows", "ends"), [(in_turn, 30, []), slow(in_turn, 42, [12]), slow(merged, 60, [30])]
)
def test_a_small_table_is_learned_in_full(learn, rows, ends):
    rng = np.random.default_rng(0)
    x = table(rng, rows + 1000, 5)
    y = 100 + 10 * (x.x0 + x.x1 - x.x2) + rng.normal(size=len(x))
    models = learn(cut(x.assign(y=y)[:rows], ends)), Ridge().fit(x[:rows], y[:rows])
    ours, theirs = (r2_score(y[rows:], model.predict(x[rows:])) for model in models)
    assert ours > theirs - 0.02


@pytest.mark.slow
def test_what_no_linear_model_can_learn_is_learned_too():
    x = table(np.random.default_rng(0), 4000, 4)
    x["y"] = np.where(x.x0 * x.x1 > 0, "yes", "no")
    assert (in_turn([x[:2500]]).predict(x[2500:]) == x.y[2500:]).mean() > 0.95


@pytest.mark.slow
def test_copies_of_rows_do_not_pass_for_evidence():
    train, test = noisy(200, 20)
    ours = in_turn([pd.concat([train] * 4)]).predict_proba(test)
    assert ours.max(1).mean() < ((ours[:, 1] > 0.5) == (test.y == "yes")).mean() + 0.06


def test_given_epochs_and_rate_are_all_the_training(monkeypatch):
    train = noisy(64, 3)[0]
    start = ks.TabularModel.start(train, target="y")
    monkeypatch.setattr(ridge, "moves", None)
    assert start.trained_on(train, 3).optimizer.iterations == 6
    still = start.trained_on(train, learning_rate=1e-9).predict_proba(train)
    np.testing.assert_allclose(still, 0.5, atol=0.05)


def test_a_new_class_widens_both_paths_and_changes_no_odds():
    model = ks.FisherModel(ks.tabular.default_network((3,), 2, 0, [4]))
    rng = np.random.default_rng(0)
    for weight in model.network.trainable_weights:
        weight.assign(rng.normal(size=weight.shape))
    x = rng.normal(size=(9, 3)).astype("float32")
    before, after = model(x).numpy(), ks.add_classes(model, 1, [2, 0])(x).numpy()
    np.testing.assert_allclose(after[:, [2, 0]], before, atol=1e-5)
    np.testing.assert_allclose(after[:, 1], before.mean(1) - 2, atol=1e-5)


@pytest.mark.parametrize("classes", [1, 3])
def test_the_linear_solution_is_scikit_learns(classes):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(200, 4)), rng.uniform(0.5, 2, 200)
    y = x[:, 0] + rng.normal(size=200)
    y = y if classes == 1 else np.digitize(y, [-1, 1])
    theirs = (Ridge(5) if classes == 1 else LogisticRegression(C=1 / 5, tol=1e-8)).fit(
        x, y, weights
    )
    targets, zero = y[:, None] if classes == 1 else np.eye(3)[y], np.zeros((5, classes))
    rows = ridge.Examples(np.c_[x, np.ones(200)], np.zeros_like(targets), targets, weights)
    ours = ridge.solved(rows, 5, zero, zero)
    np.testing.assert_allclose(ours[:-1].T, np.atleast_2d(theirs.coef_), atol=2e-3)


def test_the_linear_weights_do_not_single_out_the_rows_among_candidates():
    """An exact ridge solution is a sum of the rows, so least squares would give others no part."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(40, 60)).astype("float32"), np.arange(20) % 2
    model = ks.FisherModel(ks.tabular.default_network((60,), 2, 0, []), rehearsal="moments")
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.build((None, 60))
    teaching.teach(model, (x[:20], y), verbose=0)
    parts = np.abs(np.linalg.lstsq(x.T, model.network.layers[-1].kernel.numpy() @ [1, -1])[0])
    assert parts[20:].mean() > 0.05 * parts[:20].mean()
