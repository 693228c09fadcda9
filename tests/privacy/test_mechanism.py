"""The guarantee itself: sensitivities, accounting, and what a planted row shows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from keras_shift.privacy import budget, gaussians, sums
from keras_shift.privacy.budget import SENSITIVITY, Budget

CELLS = st.floats(-2, 2) | st.floats()
TABLES = st.tuples(st.integers(1, 6), st.integers(1, 12)).flatmap(
    lambda shape: arrays(float, shape, elements=CELLS)
)


@pytest.fixture
def no_noise(monkeypatch):
    monkeypatch.setattr(budget, "_noised", lambda mechanism, values: values)


def squared_gap(first, second):
    return sum((int(a) - int(b)) ** 2 for a, b in zip(first, second, strict=True))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(derandomize=True, max_examples=150, deadline=None)
@given(TABLES)
def test_no_row_moves_a_sum_by_more_than_the_sensitivity(z):
    y = np.arange(len(z)) % 3
    for measure in (
        lambda z, y: sums.counts(y, 3),
        lambda z, y: sums.by_class(z, y, 3),
        lambda z, y: sums.products(z),
    ):
        assert squared_gap(measure(z, y), measure(z[:-1], y[:-1])) <= SENSITIVITY**2


@pytest.mark.parametrize(("rows", "is_scaled"), [(30, True), (30, False), (900, True)])
def test_given_the_same_answers_neighbours_ask_nearly_the_same(rows, is_scaled, monkeypatch):
    """Each release of the whole mechanism is within the sensitivity, whatever came before it."""
    rng, asked, answers = np.random.default_rng(0), [[], []], []
    x, y = rng.normal(size=(rows, 4)) * [1, 5, 0.1, 1], np.arange(rows) % 2
    x[-1] = 1e9
    for own, count in zip(asked, (rows, rows - 1), strict=True):

        def noised(mechanism, values, own=own):
            own.append(values)
            if len(answers) < len(own):
                answers.append(mechanism(values))
            return answers[len(own) - 1]

        monkeypatch.setattr(budget, "_noised", noised)
        spent = Budget(8, 1e-5)
        gaussians.released(x[:count], y[:count], 2, spent, is_scaled=is_scaled)
        assert spent.left == pytest.approx(0, abs=1e-12)
    gaps = [squared_gap(*pair) / SENSITIVITY**2 for pair in zip(*asked, strict=True)]
    assert len(gaps) == (3 if rows == 30 and is_scaled else 6 if rows == 30 else 8)
    assert 0.95 < min(gaps) <= max(gaps) <= 1


@pytest.mark.parametrize("epsilon", [0.5, 8])
def test_the_noise_is_at_least_what_the_exact_gaussian_curve_needs(epsilon):
    """Balle and Wang's (2018) formula gives δ. The accounting may waste a little, and no more."""
    spent = Budget(epsilon, 1e-5)

    def delta(scale):
        ends = np.array([1, -1]) / (2 * scale) - epsilon * scale
        return stats.norm.cdf(ends) @ [1, -np.exp(epsilon)]

    assert delta(spent.scale) < 1e-5 < delta(0.85 * spent.scale)
    noise = spent.release(np.zeros(4000, int), 0.25)
    assert noise.std() == pytest.approx(2 * spent.scale, rel=0.07)
    with pytest.raises(RuntimeError, match="more than the budget"):
        spent.release(np.zeros(1, int), 0.76)


def test_without_noise_the_moments_are_the_rows_own(no_noise, monkeypatch):
    monkeypatch.setattr(gaussians, "_CLIP", 8)  # so that no row is shortened
    monkeypatch.setattr(gaussians, "_RIDGE", 0)
    rng, y = np.random.default_rng(0), np.arange(40_000) % 2
    within = rng.normal(size=(40_000, 3)) @ [[3, 1, 0], [0, 1, 0.5], [0, 0, 1]]
    x = 20 + within + np.outer(y, [1, -2, 0])
    found = gaussians.released(x, y, 3, Budget(50, 1e-5), is_scaled=False)
    np.testing.assert_array_equal(found.rows, [20_000, 20_000, 0])
    np.testing.assert_allclose(found.means[:2], [x[y == k].mean(0) for k in (0, 1)], atol=0.02)
    np.testing.assert_allclose(found.root.T @ found.root, np.cov(within.T), atol=0.05)


def shown_epsilon(epsilon, trials):
    """A lower bound, at 99.9% confidence, from how well a planted row can be noticed."""
    x, y = np.zeros((61, 2)), np.arange(61) % 2
    x[-1] = 1e6, 0

    def traces(rows):
        found = (
            gaussians.released(x[:rows], y[:rows], 2, Budget(epsilon, 1e-5), is_scaled=True)
            for _ in range(trials)
        )
        return np.array([each.rows[0] * each.means[0, 0] for each in found])

    threshold = gaussians._USUAL_RADIUS * np.sqrt(2) / 2
    hits, false = ((traces(rows) > threshold).sum() for rows in (61, 60))
    least = stats.beta.ppf(0.0005, hits, trials - hits + 1)
    most = stats.beta.ppf(0.9995, false + 1, trials - false)
    return np.log((least - 1e-5) / most)


def test_a_planted_row_shows_less_than_the_claim():
    assert shown_epsilon(1, 80) < 1


def test_with_the_noise_off_it_shows_more(no_noise):
    assert shown_epsilon(1, 80) > 2


@pytest.mark.slow
def test_many_trials_show_some_of_a_large_epsilon_and_not_all():
    assert 0.3 < shown_epsilon(8, 2000) < 8
