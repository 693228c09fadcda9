import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from keras_shift.weighting import iwcv

X, Y, WEIGHTS = np.zeros((4, 1)), np.array([0.0, 4.0, 2.0, 10.0]), np.array([1, 3, 3, 1])


@pytest.mark.parametrize(
    "build",
    [lambda _: DummyRegressor(), lambda _: make_pipeline(StandardScaler(), LinearRegression())],
)
def test_scores_equal_those_computed_on_paper(build):
    result = iwcv(build, [0, 1], X, Y, WEIGHTS, KFold(2), exponent=lambda c: c)
    # Unweighted, the folds predict 6 and 2: (1·36 + 3·4 + 3·0 + 1·64) / 8.
    # Weighted, they predict 4 and 3: (1·16 + 3·0 + 3·1 + 1·49) / 8.
    np.testing.assert_allclose(result.scores, [14, 8.5])
    np.testing.assert_allclose(result.fold_scores, [[12, 16], [4, 13]])
    assert result.standard_errors[0] == pytest.approx(np.linalg.norm([22, 30, 42, 50]) / 8)
    assert (result.best, result.best_index, result.candidates) == (1, 1, (0, 1))


def test_a_keras_model_is_trained_with_the_weights_and_scored_by_its_own_loss():
    def build(_):
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile(keras.optimizers.SGD(0.5), "mse", run_eagerly=True)  # one step to the mean
        return model

    assert iwcv(build, [None], X, Y, WEIGHTS, KFold(2)).scores == pytest.approx([8.5])


def test_a_classifier_is_scored_by_its_weighted_error_rate():
    x, y = pd.DataFrame(X, index=[7, 5, 3, 1]), pd.Series(list("abba"), index=[7, 5, 3, 1])
    result = iwcv(
        lambda c: DummyClassifier(strategy="constant", constant=c), "ab", x, y, WEIGHTS, 2
    )
    assert result.scores == pytest.approx([0.75, 0.25])
    assert result.best == "b"


@pytest.mark.parametrize("dtype", [int, float])
def test_every_training_fold_has_the_rare_class(dtype):
    x, y = np.arange(20.0)[:, None], (np.arange(20) < 2).astype(dtype)
    for seed in range(8):  # the learner refuses a single class
        result = iwcv(lambda _: LogisticRegression(), [0], x, y, np.ones(20), 2, random_state=seed)
        assert result.scores[0] <= 0.1


def test_any_learner_works_with_a_loss_and_a_diverged_one_never_wins():
    class Constant:
        def __init__(self, value):
            self.value = value

        def fit(self, x, y, sample_weight, epochs):
            assert (len(x[0]), len(x[1]), epochs) == (3, 3, 5)
            assert sample_weight.mean() == pytest.approx(1)

        def predict(self, x):
            return np.full(len(x[0]), self.value)

    options = {"loss": lambda y, p: np.abs(y - p), "fit_kwargs": {"epochs": 5}}
    result = iwcv(Constant, [np.nan, 4, 0], [X, X], Y, WEIGHTS, 4, **options)
    np.testing.assert_allclose(result.scores, [np.nan, 2, 3.5])
    assert result.best == 4


def test_exponent_0_suits_learners_that_take_no_weights():
    learner = KNeighborsRegressor(2)
    assert iwcv(lambda _: learner, [0], X, Y, WEIGHTS, KFold(2), exponent=0).scores == [14]
    assert not hasattr(learner, "n_samples_fit_")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"candidates": []}, "`candidates` is empty"),
        ({"weights": [1, 1]}, "`x` has 4 rows, but `weights` has 2"),
        ({"weights": [1, -1, 1, 1]}, "non-negative"),
        ({"weights": [1, 0, 0, 0]}, "weight above zero"),
        ({"folds": 5}, "`folds` must be from 2 to the 4 rows"),
        ({"exponent": 2}, "`exponent` must be between 0 and 1"),
        ({"loss": lambda y, p: np.mean(y - p)}, "one value per row"),
        ({"loss": lambda y, p: y * np.nan}, "No candidate has a finite"),
        ({"build_model": lambda _: keras.Sequential()}, "build and compile"),
    ],
)
def test_bad_arguments_are_named(change, message):
    arguments = {"build_model": lambda _: DummyRegressor(), "candidates": [0], "folds": 2}
    with pytest.raises(ValueError, match=message):
        iwcv(**{**arguments, "x": X, "y": Y, "weights": WEIGHTS, **change})


def test_a_layer_that_an_earlier_fold_trained_is_refused_unless_it_is_reset():
    shared = keras.layers.Dense(1, kernel_initializer="zeros")
    shared.build((None, 1))

    def build(resets):
        if resets:
            shared.set_weights([np.zeros((1, 1)), np.zeros(1)])
        model = keras.Sequential([keras.Input((1,)), shared])
        model.compile(keras.optimizers.SGD(0.5), "mse", run_eagerly=True)
        return model

    # One step at this rate takes the bias from 0 to the mean of the other fold's labels.
    folds = [([0, 1], [2, 3]), ([2, 3], [0, 1])]
    assert iwcv(build, [True], X, Y, np.ones(4), folds).scores == pytest.approx([26])
    with pytest.raises(ValueError, match="layers of its own"):
        iwcv(build, [False], X, Y, np.ones(4), folds)
