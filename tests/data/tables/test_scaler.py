import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from keras_shift.data import DataError, Scaler

RNG = np.random.default_rng


def test_ordinary_columns_are_standardised_with_the_fitted_rows():
    train, later = RNG(0).uniform(5, 9, (2, 200, 3))
    expected = (later + 1 - train.mean(axis=0)) / train.std(axis=0)
    np.testing.assert_allclose(Scaler().fit(train).transform(later + 1), expected, atol=1e-5)


def test_only_skewed_columns_get_the_logarithm():
    logs = RNG(0).uniform(0, 9, 500)
    x = np.c_[np.expm1(logs), -np.expm1(logs), logs]
    z = (logs - logs.mean()) / logs.std()
    np.testing.assert_allclose(Scaler().fit_transform(x), np.c_[z, -z, z], atol=1e-5)
    assert Scaler(log=True).fit(x).log_.all()
    assert not Scaler(log=False).fit(x).log_.any()


def test_far_values_stay_small_and_in_order():
    z = Scaler().fit([[-1.0], [1.0]]).transform([[-1e9], [4], [5], [1e3], [1e9]])[:, 0]
    assert (np.diff(z) > 0).all()
    assert (z[1], np.abs(z).max() < 25) == (4, True)


def test_constant_empty_and_binary_columns():
    scaler = Scaler().fit([[200, np.nan, 0]] * 3 + [[200, np.nan, 1]])
    later = np.array([[200, np.nan, np.nan], [300, np.e - 1, 1]])
    np.testing.assert_allclose(scaler.transform(later), [[0, 0, 0], [0.5, 1, 0.75]], atol=1e-6)
    assert np.isnan(later[0, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Scaler().transform([[1]]), "not fitted"),
        (lambda: Scaler().fit(np.empty((0, 2))), "no rows"),
        (lambda: Scaler().fit([[np.inf]]), "infinite"),
        (lambda: Scaler().fit([1, 2]), "takes a table"),
        (lambda: Scaler().fit([[1, 2]]).transform([[1]]), "the Scaler knows 2"),
        (lambda: Scaler(log="yes"), "log must be"),
    ],
)
def test_misuse(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_saved_scaler_gives_the_same_values(tmp_path):
    x = np.exp(RNG(0).normal(size=(50, 3)))
    scaler = Scaler().fit(x)
    scaler.save(tmp_path / "scaler.json")
    again = Scaler.load(tmp_path / "scaler.json")
    np.testing.assert_array_equal(again.transform(3 * x), scaler.transform(3 * x))
    (tmp_path / "scaler.json").write_text("[1]")
    with pytest.raises(ValueError, match="saved Scaler"):
        Scaler.load(tmp_path / "scaler.json")


def test_it_is_a_step_of_a_pipeline():
    x = pd.DataFrame(RNG(0).normal(size=(60, 2)), columns=["a", "b"])
    y, x.loc[0, "b"] = x["a"] > 0, np.nan
    pipeline = make_pipeline(Scaler(), LogisticRegression()).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"scaler__log": [True, False]}, cv=2).fit(x, y)
    assert search.score(x[["b", "a"]], y) > 0.9


def test_a_known_column_in_another_place_is_refused():
    x = pd.DataFrame({"a": [0.0, 2], "b": [10.0, 30], "c": [1.0, 5]})
    scaler = Scaler().fit(x)
    assert scaler.transform(x.rename(columns={"c": "C"}))[0].tolist() == [-1, -1, -1]
    with pytest.raises(DataError, match="'b' is in another place"):
        scaler.transform(x[["b", "a", "c"]].rename(columns={"c": "C"}))


def test_saving_again_keeps_a_file_private(tmp_path):
    (path := tmp_path / "scaler.json").touch(0o600)
    Scaler().fit([[1.0], [3.0]]).save(path)
    assert (path.stat().st_mode & 0o777, Scaler.load(path).mean_.tolist()) == (0o600, [2])
