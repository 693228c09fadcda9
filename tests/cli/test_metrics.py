import numpy as np
import pytest
from sklearn import metrics as reference

from keras_shift.cli.compare.metrics import METRICS, metric_named, score


def macro_auc(y, p):
    return np.mean([reference.roc_auc_score(y == label, p[:, label]) for label in np.unique(y)])


REFERENCES = {
    "accuracy": lambda y, p: reference.accuracy_score(y, p.argmax(1)),
    "balanced-accuracy": lambda y, p: reference.recall_score(
        y, p.argmax(1), labels=np.unique(y), average="macro"
    ),
    "auc": macro_auc,
    "log-loss": lambda y, p: reference.log_loss(y, p, labels=range(p.shape[1])),
}


@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.parametrize(("classes", "present"), [(2, 2), (4, 4), (4, 3)])
def test_scores_of_subsets_are_scikit_learns(name, classes, present):
    rng = np.random.default_rng(0)
    y = rng.integers(present, size=200)
    p = rng.dirichlet(np.ones(classes), 12)[rng.integers(12, size=200)]  # with many ties
    subsets = rng.random((3, 200)) < 0.6
    expected = [REFERENCES[name](y[kept], p[kept]) for kept in subsets]
    np.testing.assert_allclose(METRICS[name].of_subsets(y, np.log(p) + 3, subsets), expected)
    assert score(name, y, p) == pytest.approx(REFERENCES[name](y, p))


def test_regression_scores_are_scikit_learns():
    y, values = np.random.default_rng(0).normal(5, 2, (2, 50))
    assert score("r2", y, values[:, None]) == pytest.approx(reference.r2_score(y, values))
    assert score("mae", y, values) == pytest.approx(reference.mean_absolute_error(y, values))


@pytest.mark.filterwarnings("error")
def test_undefined_scores_are_nan():
    assert np.isnan(score("auc", np.zeros(3, int), np.full((3, 2), 0.5)))
    assert np.isnan(score("r2", np.full(3, 0.1), np.arange(3)))
    assert np.isnan(score("accuracy", np.zeros(0, int), np.zeros((0, 2))))


def test_names_as_people_type_them():
    names = ["AUC", "balanced_accuracy", "log loss", "R²"]
    assert list(map(metric_named, names)) == ["auc", "balanced-accuracy", "log-loss", "r2"]
