import math

import numpy as np
import pytest
from scipy import stats

from benchmarks.comparison.outcomes import Comparison
from benchmarks.comparison.verdict import overall_verdict, verdict
from benchmarks.statistics import Estimate, gain_p_value, holm

CONTROL = [0.60, 0.70, 0.80, 0.65, 0.75]


@pytest.fixture
def comparison(record):
    def make(settings=None, **scores):
        return Comparison(
            [
                record(method, seed, float(score), **settings or {})
                for method, values in scores.items()
                for seed, score in enumerate(values)
            ]
        )

    return make


def test_the_uncorrected_test_is_scipys():
    a, b = np.random.default_rng(0).normal((0.5, 0), size=(7, 2)).T
    gain = Estimate.of(a - b)
    assert gain.error == pytest.approx(stats.sem(a - b))
    assert gain_p_value(gain) == pytest.approx(stats.ttest_rel(a, b, alternative="greater").pvalue)


def test_the_correction_by_hand():
    # Mean 2, s = 1, and a variance of 1/3 + 2/3: t = 2, on 2 degrees of freedom.
    expected = 0.5 - 2 / (2 * math.sqrt(2 + 2**2))
    assert gain_p_value(Estimate.of([1, 2, 3]), test_per_train=2 / 3) == pytest.approx(expected)


def test_holm_by_hand():
    adjusted = holm([0.04, math.nan, 0.01, 0.03, 0.9])
    np.testing.assert_allclose(adjusted, [0.09, math.nan, 0.04, 0.09, 0.9])


def test_a_steady_gain_is_found_under_much_larger_noise_between_seeds(comparison):
    gained = np.add(CONTROL, [0.030, 0.032, 0.028, 0.031, 0.029])
    sentence = verdict(comparison(sequential=CONTROL, fisher=gained, c3=CONTROL))
    assert sentence == (
        "fisher beat sequential, by 3.0 points (p < 0.05 over 5 seeds, allowing for 2 methods)."
    )


def test_useless_methods_seldom_win_however_many_they_are(comparison):
    rng = np.random.default_rng(0)
    names = ["sequential", *(f"m{number}" for number in range(9))]
    fixed_test_set = {"test_share": 0}  # where the test has no margin to spare
    trials = [
        comparison(fixed_test_set, **dict(zip(names, scores, strict=True)))
        for scores in rng.normal(0.7, 0.03, (300, 10, 4))
    ]
    assert np.mean([not verdict(each).startswith("No method") for each in trials]) < 0.075
    unadjusted = [min(map(each.p_value, each.contenders)) < 0.05 for each in trials]
    assert np.mean(unadjusted) > 0.15


def test_one_more_test_row_right_on_every_seed_is_no_proof(comparison):
    sentence = verdict(comparison(sequential=CONTROL[:3], c3=np.add(CONTROL[:3], 1 / 1200)))
    assert "c3 is ahead by 0.1 points, which could be chance" in sentence


def test_pooling_is_no_contender(comparison):
    sentence = verdict(comparison(sequential=CONTROL, pooled=np.add(CONTROL, 0.2), c3=CONTROL))
    assert sentence.startswith("Short of pooling the data, no method beat sequential")


def test_two_seeds_give_no_verdict(comparison):
    sentence = verdict(comparison(sequential=[0.5, 0.5], fisher=[0.9, 0.9]))
    assert sentence.startswith("With 2 seeds there is no telling")


def test_no_control_gives_no_verdict(comparison):
    assert "add sequential to --methods" in verdict(comparison(fisher=CONTROL))


def test_differences_use_only_the_seeds_that_both_have(comparison):
    gain = comparison(sequential=CONTROL, c3=[0.61, 0.71]).gains["c3"]
    assert (gain.mean, gain.count) == (pytest.approx(0.01), 2)


def test_the_overall_verdict_allows_for_the_number_of_datasets(comparison):
    narrow = comparison(sequential=CONTROL, c3=np.add(CONTROL, [0.01, 0.02, 0.03, 0.04, 0.05]))
    wide = comparison(sequential=CONTROL, c3=np.add(CONTROL, 0.1))
    none = comparison(sequential=CONTROL, c3=CONTROL)
    assert verdict(narrow).startswith("c3 beat")
    sentence = overall_verdict([narrow, wide, none, none], ["narrow", "wide", "x", "y"])
    assert sentence == "Allowing for all 4 tests, c3 beat sequential on wide (p < 0.05)."
