"""DIW's in-graph solver against SciPy's, on the program with the full kernel."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import optimize
from scipy.spatial.distance import cdist, pdist

from keras_shift.models.batch_matching import _inverse, loss_gamma, match, spread_gamma


@tf.function(input_signature=[tf.TensorSpec([None], tf.float64)] * 2, autograph=False)
def match_losses(source, target):
    losses, rows = tf.concat([source, target], axis=0), tf.size(source)
    gamma = loss_gamma(losses, tf.ones_like(losses, tf.bool), rows)
    return match(losses[:, None], tf.ones_like(losses)[:, None], rows, gamma, 1e-5), gamma


def reference(source, target, gamma, ridge):
    """Bounded least squares by an active-set method. A broken limit on the mean is then imposed."""
    source, target, n = (
        source.reshape(len(source), -1),
        target.reshape(len(target), -1),
        len(source),
    )
    matrix = np.exp(-gamma * cdist(source, source, "sqeuclidean")) + ridge * np.eye(n)
    linear = n * np.exp(-gamma * cdist(source, target, "sqeuclidean")).mean(axis=1) + ridge
    root = np.linalg.cholesky(matrix)
    left, right = root.T, np.linalg.solve(root, linear)
    weights = optimize.lsq_linear(left, right, (0, 50), method="bvls", tol=1e-15).x
    mean = np.clip(weights.mean(), n**-0.5, 2 - n**-0.5)
    if mean != weights.mean():
        left, right = np.vstack([left, np.full(n, 1e3)]), np.append(right, 1e3 * n * mean)
        weights = optimize.lsq_linear(left, right, (0, 50), method="bvls", tol=1e-15).x
    return weights


def noisy_losses(rng, rows, wrong):
    return np.where(rng.random(rows) < wrong, rng.gamma(9, 0.6, rows), rng.gamma(0.7, 0.5, rows))


@pytest.mark.parametrize("rows", [2, 7, 32, 256, 300])
def test_the_authors_program_is_solved(rows):
    rng = np.random.default_rng(rows)
    for _ in range(3):
        source, target = noisy_losses(rng, rows, 0.4), noisy_losses(rng, 100, 0)
        weights, gamma = (value.numpy() for value in match_losses(source, target))
        limits = np.array([0.01, 16]) / np.ptp(np.append(source, target)) ** 2
        quantile = np.quantile(pdist(source[:256, None]), 0.01)
        assert gamma == pytest.approx(np.clip(quantile, *limits))
        np.testing.assert_allclose(weights, reference(source, target, gamma, 1e-5), atol=2e-3)


@pytest.mark.parametrize("limit", ["bound", "mean"])
def test_each_limit_holds_where_it_binds(limit):
    rng = np.random.default_rng(0)
    source, target = rng.normal(30, 1, 100), rng.normal(0, 0.1, 50)
    source[0] = 0 if limit == "bound" else 30
    source *= 10
    weights, gamma = (value.numpy() for value in match_losses(source, target))
    assert weights.max() == pytest.approx(50) if limit == "bound" else weights.max() < 50
    assert limit == "bound" or weights.mean() == pytest.approx(0.1, rel=1e-4)
    np.testing.assert_allclose(weights, reference(source, target, gamma, 1e-5), atol=2e-3)


def test_odd_batches_are_solved_in_any_units():
    rng = np.random.default_rng(0)
    for _ in range(60):
        unit = 10 ** rng.uniform(-6, 4)
        source, target = (
            unit * rng.gamma(rng.choice([0.2, 1, 30]), 1, rng.choice(sizes))
            for sizes in ([2, 3, 8, 32, 100], [1, 5, 50])
        )
        weights, gamma = (value.numpy() for value in match_losses(source, target))
        np.testing.assert_allclose(weights, reference(source, target, gamma, 1e-5), atol=1e-2)


@pytest.mark.parametrize(
    ("source", "target"),
    [([3.0], [1.0, 2.0]), ([0.0] * 5, [0.0] * 3), ([1, 1, 1, 2], [2, 1, 1, 1])],
)
def test_a_lone_row_and_equal_batches_get_equal_weights(source, target):
    np.testing.assert_allclose(
        match_losses(np.float64(source), np.float64(target))[0], 1, atol=1e-5
    )


def test_losses_that_differ_by_rounding_get_equal_weights():
    source = 0.7 + 1e-8 * np.arange(10)
    np.testing.assert_allclose(match_losses(source, source[:3])[0], 1, atol=1e-2)


def test_tied_tiny_and_huge_losses_are_still_told_apart():
    for high in (1e-6, 5.0, 1e6):
        weights = match_losses(np.repeat([0.0, high], 10), np.zeros(8))[0]
        np.testing.assert_allclose(weights, np.repeat([2, 0], 10), atol=1e-3)


def test_groups_are_matched_apart():
    points = np.random.default_rng(0).normal(size=(36, 3))
    group = np.repeat([0, 1, 2, 3, -1, 0, 1, 3], [9, 8, 3, 1, 2, 6, 5, 2])
    groups = tf.one_hot(group, 4, dtype=tf.float64)
    weights = match(tf.constant(points), groups, 23, tf.constant(0.3, tf.float64), 0.1).numpy()
    np.testing.assert_allclose(
        weights[:9], reference(points[:9], points[23:29], 0.3, 0.1), atol=1e-4
    )
    np.testing.assert_allclose(
        weights[9:17], reference(points[9:17], points[29:34], 0.3, 0.1), atol=1e-4
    )
    np.testing.assert_array_equal(weights[17:], 1)  # no target rows, a lone row, no group


def test_the_hidden_bandwidth_ignores_the_gap_between_classes():
    points = tf.constant([[0.0], [2.0], [100.0], [102.0]], tf.float64)
    gamma = spread_gamma(points, tf.one_hot([0, 0, 1, 1], 2, dtype=tf.float64))
    assert gamma.numpy() == pytest.approx(1 / np.mean([0, 4, 4, 0]))


def test_the_inverse_used_under_xla():
    root = np.random.default_rng(0).normal(size=(2, 17, 30))
    matrices = root @ root.swapaxes(1, 2)
    np.testing.assert_allclose(_inverse(tf.constant(matrices)), np.linalg.inv(matrices), atol=1e-10)
