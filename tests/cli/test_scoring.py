"""What a run records about a method, for a made-up learner whose answers are known."""

import numpy as np
import pytest

import keras_shift as ks
from keras_shift.cli.compare import scoring
from keras_shift.cli.compare.methods import Method
from keras_shift.cli.compare.settings import Settings
from keras_shift.cli.compare.task import prepare
from keras_shift.cli.datasets import Source


class KnowsSomeSites:
    """The inputs are the site and the label. It is right at the sites up to `reach`."""

    has_normalization = False
    reach = 0

    def predict(self, x):
        answers = np.where(x[:, 0] <= self.reach, x[:, 1], 1 - x[:, 1]).astype(int)
        return np.eye(2)[answers]


class AdaptsToAnySite(KnowsSomeSites):
    has_normalization = True
    calls = 0

    def predict_by_group(self, x, groups):
        self.calls += 1
        return np.eye(2)[x[:, 1].astype(int)]


def outcome_of(reaches, learner=None):
    def train(learner, data):
        for learner.reach in reaches:
            yield {}

    sites = np.repeat(np.arange(len(reaches)), 25)
    y = np.arange(len(sites)) % 2
    x = np.stack([sites, y], axis=1).astype("float32")
    dataset = ks.data.Dataset("sites", x, y, class_names=("a", "b"), groups=sites)
    task = prepare(dataset, Settings.suiting(Source.of(dataset), scaling="none"), 0)
    return scoring.train_and_test(Method(train, "", ""), {}, learner or KnowsSomeSites(), task)


def test_next_is_each_fragments_score_before_training_on_it():
    outcome = outcome_of([1, 1, 2, 2])  # only the second is known beforehand
    assert outcome["next"] == pytest.approx(1 / 3)
    assert outcome["score"] == pytest.approx(3 / 4)
    np.testing.assert_array_equal(outcome["matrix"].diagonal(1), [1, 0, 0])
    np.testing.assert_allclose(np.mean(outcome["left_out"]["score"]), 3 / 4, atol=0.01)
    assert np.ptp(outcome["left_out"]["score"]) > 0


def test_many_fragments_are_tested_at_some_stages_and_all_count_for_next():
    outcome = outcome_of([stage + stage % 2 for stage in range(101)])
    assert outcome["matrix"].shape == (30, 101)
    assert (outcome["stages"][-1], outcome["score"]) == (100, 1)
    assert outcome["next"] == pytest.approx(0.5)


@pytest.mark.parametrize(("sites", "calls"), [(4, 3 + 1), (100, 10 + 1)])
def test_adapting_is_tried_on_at_most_ten_unseen_fragments(sites, calls):
    learner = AdaptsToAnySite()
    outcome = outcome_of(range(sites), learner)
    assert (outcome["next"], outcome["adapted_next"], learner.calls) == (0, 1, calls)


def prices():
    x = np.random.default_rng(0).normal(size=(300, 2)).astype("float32")
    y, groups = 30 * x[:, 0], np.repeat([0, 1, 2], 100)
    return Source.of(ks.data.Dataset("prices", x, y, groups=groups))


def test_the_mean_error_is_in_the_targets_own_unit():
    source = prices()
    task = prepare(source.dataset, Settings.suiting(source, metric="mae"), 0)
    first = source.dataset.y[task.test_ids]
    outputs = np.full_like(task.test[1], task.test[1][0])
    expected = np.abs(first - first[0]).mean()
    assert scoring.Tester(task).scores(outputs)[0] == pytest.approx(expected, rel=1e-5)
