"""What every density-ratio estimator promises."""

import pickle
import warnings

import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from keras_shift.weighting import (
    KLIEP,
    KMM,
    ULSIF,
    ClassifierRatio,
    CollapsedWeightsWarning,
    effective_sample_size,
    flatten,
)

pytestmark = pytest.mark.filterwarnings("error")
every_estimator = pytest.mark.parametrize("make", [ClassifierRatio, ULSIF, KLIEP, KMM])


def normal(rows, columns, mean=0.0, scale=1.0, seed=0):
    return np.random.default_rng([seed, rows]).normal(mean, scale, (rows, columns))


def small_pair():
    return normal(60, 2), normal(40, 2, [1, 0])


def assert_valid(weights, rows):
    assert weights.shape == (rows,)
    assert np.isfinite(weights).all()
    assert weights.min() >= 0
    assert weights.mean() == pytest.approx(1)


@every_estimator
@pytest.mark.parametrize(("mean", "scale"), [([0.7, 0], 1), (0, [0.5, 1])], ids=["mean", "spread"])
def test_weights_approach_the_analytic_ratio_on_seen_and_unseen_rows(make, mean, scale):
    source, unseen = normal(900, 2), normal(500, 2)
    fitted = make().fit(source, normal(700, 2, mean, scale))
    for x, weights in ((source, fitted.weights_), (unseen, fitted.predict(unseen))):
        ratio = (norm.pdf(x, mean, scale) / norm.pdf(x)).prod(axis=1)
        assert np.mean((weights - ratio) ** 2) < 0.25 * np.mean((1 - ratio) ** 2)


@every_estimator
def test_weights_stay_near_1_without_shift(make):
    fits = [make().fit(normal(80, 3, seed=i), normal(60, 3, seed=i)) for i in range(5)]
    assert np.mean([fitted.weights_.var() for fitted in fits]) < 0.05


@every_estimator
def test_units_do_not_matter(make):
    source, target = small_pair()
    rescaled = [x * [1e-6, 1e6] + [0, 1e9] for x in (source, target)]
    expected = make().fit(source, target).weights_
    assert expected.std() > 0.3
    np.testing.assert_allclose(make().fit(*rescaled).weights_, expected, atol=1e-3)


@every_estimator
def test_is_a_scikit_learn_estimator_with_local_random_state(make):
    source, target = small_pair()
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    fitted = make(clip=3, random_state=4).fit(source, target)
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002
    copy = clone(fitted)
    assert copy.get_params() == fitted.get_params()
    with pytest.raises(NotFittedError):
        copy.predict(source)
    np.testing.assert_array_equal(copy.fit(source, target).weights_, fitted.weights_)
    restored = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_array_equal(restored.predict(target), fitted.predict(target))


AWKWARD = {
    "duplicates": (np.repeat(normal(4, 2), 15, axis=0), np.repeat(normal(4, 2)[:2], 20, axis=0)),
    "constant column": (normal(50, 2) * [1, 0] + 0.1, normal(40, 2, 1) * [1, 0] + 0.1),
    "all constant": (np.ones((20, 3)), np.ones((10, 3))),
    "more features than rows": (normal(12, 100), normal(9, 100, 0.3)),
    "three target rows": (normal(80, 2), normal(3, 2, 1)),
    "one target row": (normal(30, 2), normal(1, 2)),
    "one source row": (normal(1, 2), normal(30, 2)),
    "two rows each": (normal(2, 1), normal(2, 1, 3)),
    "an outlier": (np.vstack([normal(50, 2), [[1e12, 0]]]), normal(40, 2, 1)),
    "bytes": (np.arange(240, dtype=np.uint8).reshape(20, 3, 4), np.full((5, 3, 4), 99, np.uint8)),
}


@pytest.mark.parametrize(
    "estimator", [ClassifierRatio(), ULSIF(), KLIEP(), KMM(), KMM(solver="exact")], ids=repr
)
@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_samples_give_valid_weights(estimator, case):
    source, target = AWKWARD[case]
    with warnings.catch_warnings(action="ignore", category=CollapsedWeightsWarning):
        assert_valid(estimator.fit(source, target).weights_, len(source))
    predicted = estimator.predict(target)
    assert np.isfinite(predicted).all()
    assert predicted.min() >= 0


@every_estimator
def test_far_apart_samples_give_valid_weights_and_a_warning(make):
    with pytest.warns(CollapsedWeightsWarning, match="effective sample size"):
        fitted = make().fit(normal(60, 784), normal(50, 784, 5))
    assert_valid(fitted.weights_, 60)


def test_a_few_heavy_rows_give_a_warning_that_clipping_removes():
    source, target = normal(400, 1), normal(60, 1, 1.5, 0.03)
    with pytest.warns(CollapsedWeightsWarning, match=r"collapsed to \d+.\d of 400 rows"):
        fitted = KMM().fit(source, target)
    assert fitted.effective_sample_size_ == effective_sample_size(fitted.weights_) < 40
    assert KMM(clip=5).fit(source, target).effective_sample_size_ >= 80


@settings(max_examples=12)
@given(clip=st.floats(1, 5), exponent=st.floats(0, 1))
def test_clipped_and_flattened_weights_keep_their_order_and_mean(clip, exponent):
    source, target = small_pair()
    plain = KMM(gamma=0.2, ridge=0.01).fit(source, target).weights_
    fitted = KMM(gamma=0.2, ridge=0.01, clip=clip, flatten=exponent).fit(source, target)
    assert_valid(fitted.weights_, 60)
    assert fitted.weights_.max() <= clip
    assert (np.diff(fitted.weights_[np.argsort(plain)]) >= 0).all()
    np.testing.assert_allclose(fitted.predict(source), fitted.weights_, atol=1e-6)


def test_flatten_raises_to_a_power():
    np.testing.assert_allclose(flatten([0, 1, 4], 0.5), [0, 1, 2])
    np.testing.assert_allclose(flatten([0, 1, 4], 0), [1, 1, 1])
    plain, flat = (KLIEP(gamma=1, ridge=0.1, flatten=e).fit(*small_pair()) for e in (1, 0.5))
    np.testing.assert_allclose(flat.weights_, flatten(plain.weights_, 0.5))


def test_frames_are_matched_by_name_and_nominal_columns_are_coded():
    source = pd.DataFrame({"site": ["a"] * 300 + ["b"] * 100, "age": 1.0})
    target = pd.DataFrame({"age": 1, "site": pd.Categorical(["a"] * 100 + ["b"] * 300)})
    fitted = KMM().fit(source, target)
    np.testing.assert_allclose(fitted.predict(target.iloc[[0, -1]]), [1 / 3, 3], rtol=0.05)


def test_a_column_of_identifiers_changes_nothing():
    source, target = (pd.DataFrame(x) for x in (normal(90, 2), normal(70, 2, [1, 0])))
    named = source.assign(name=[f"a{i}" for i in range(90)])
    fitted = KMM().fit(named, target.assign(name=[f"b{i}" for i in range(70)]))
    np.testing.assert_allclose(fitted.weights_, KMM().fit(source, target).weights_, atol=1e-6)


def test_images_are_flattened_or_passed_through_a_feature_extractor():
    source, target = normal(60, 8).reshape(-1, 2, 4), normal(40, 8, 0.7).reshape(-1, 2, 4)
    flat = ULSIF().fit(source.reshape(-1, 8), target.reshape(-1, 8))
    np.testing.assert_array_equal(ULSIF().fit(source, target).weights_, flat.weights_)
    pooling = keras.Sequential([keras.Input((2, 4)), keras.layers.GlobalAveragePooling1D()])
    expected = ULSIF().fit(source.mean(axis=1), target.mean(axis=1)).weights_
    for features in (lambda x: x.mean(axis=1), pooling):
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            fitted = ULSIF(features=features).fit(source, target)
            np.testing.assert_allclose(fitted.predict(source), expected, atol=1e-4)


FRAME = pd.DataFrame({"age": [1.0, 2.0, 3.0], "dose": [3, 1, 2]})


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        (FRAME, FRAME.assign(dose=[1, np.nan, 2]), "'dose' of `x_target` has NaN.*row 1"),
        (FRAME.assign(age=np.inf), FRAME, "'age' of `x_source` has NaN or infinite"),
        (FRAME.assign(site=["a", None, "b"]), FRAME.assign(site="a"), "'site' of `x_source`"),
        (FRAME, FRAME.rename(columns={"dose": "mg"}), "lacks column 'dose'.*extra column 'mg'"),
        (FRAME, FRAME.assign(dose="high"), "'dose' of `x_target` is not numeric"),
        (FRAME.assign(age=pd.Timestamp(0)), FRAME, "'age' of `x_source` is not numeric"),
        (FRAME, FRAME[["age", "dose", "age"]], "two columns named 'age'"),
        (FRAME, np.ones((3, 1)), "lacks column 'dose'"),
        ([[0, 1], [2, np.nan]], [[0, 1]], "Column 1 of `x_source` has NaN"),
        (np.ones((3, 2)), np.ones((3, 3)), "extra column 2"),
        (np.ones((3, 2)), np.ones((0, 2)), "`x_target` has no rows"),
        (None, FRAME, "`x_source` must be an array"),
    ],
)
def test_bad_samples_are_refused_by_column(source, target, message):
    with pytest.raises(ValueError, match=message):
        KMM().fit(source, target)


@pytest.mark.parametrize(
    "estimator",
    [
        KMM(solver="dense"),
        KMM(B=1),
        KMM(eps=-1),
        KMM(ridge=0),
        ULSIF(gamma="scale"),
        KLIEP(rank=0.5),
        KLIEP(clip=0.5),
        KLIEP(flatten=2),
        KLIEP(features="pixels"),
        ClassifierRatio(folds=1),
        ClassifierRatio(LinearRegression()),
    ],
    ids=repr,
)
def test_bad_parameters_are_named(estimator):
    name = repr(estimator).split("(")[1].split("=")[0]
    with pytest.raises(ValueError, match=f"`{name}` must"):
        estimator.fit(*small_pair())


def test_cross_fitting_stops_a_classifier_that_memorises():
    fitted = ClassifierRatio(KNeighborsClassifier(1)).fit(normal(300, 3), normal(200, 3))
    assert fitted.weights_.std() < 0.2


def test_calibration_undoes_a_classifier_that_is_too_timid():
    source, target = normal(2000, 1), normal(500, 1, 0.7)
    fitted = ClassifierRatio(LogisticRegression(C=1e-4)).fit(source, target)
    assert np.polyfit(source[:, 0], np.log(fitted.weights_), 1)[0] == pytest.approx(0.7, abs=0.1)


def test_the_callers_classifier_is_seeded_but_left_alone():
    forest = RandomForestClassifier(3)
    first, second = (ClassifierRatio(forest, folds=2).fit(*small_pair()) for _ in range(2))
    np.testing.assert_array_equal(first.weights_, second.weights_)
    assert forest.random_state is None
    assert not hasattr(forest, "estimators_")
