"""Each fast solver against a slow, independent one."""

import tracemalloc

import numpy as np
import pytest
from scipy import optimize
from sklearn.metrics.pairwise import rbf_kernel

from keras_shift.weighting import KLIEP, KMM
from keras_shift.weighting.tuning import leave_one_out

pytestmark = pytest.mark.filterwarnings("ignore::keras_shift.weighting.CollapsedWeightsWarning")


def samples(shift=0.8):
    rng = np.random.default_rng(0)
    return rng.normal(size=(30, 2)), rng.normal(shift, size=(20, 2))


def slsqp(source, target, gamma, bound, eps, ridge=0.0):
    n = len(source)
    matrix = rbf_kernel(source, gamma=gamma) + n * ridge * np.eye(n)
    linear = n * rbf_kernel(source, target, gamma=gamma).mean(axis=1) + n * ridge
    return optimize.minimize(
        lambda w: (w @ matrix @ w / 2 - linear @ w, matrix @ w - linear),
        np.ones(n),
        jac=True,
        method="SLSQP",
        bounds=[(0, bound)] * n,
        constraints=optimize.LinearConstraint(np.full(n, 1 / n), 1 - eps, 1 + eps),
        options={"ftol": 1e-14, "maxiter": 1000},
    ).x


@pytest.mark.parametrize(
    ("shift", "bound", "eps"),
    [(0.8, 1000, None), (0.8, 2, 0.5), (2, 5, 0.01), (0.8, 10, 0), (9, 50, None)],
)
def test_exact_kmm_solves_the_papers_program(shift, bound, eps):
    source, target = samples(shift)
    kmm = KMM(solver="exact", gamma=1.0, B=bound, eps=eps, standardize=False).fit(source, target)
    expected = slsqp(source, target, 1.0, bound, 1 - 30**-0.5 if eps is None else eps)
    np.testing.assert_allclose(kmm.solution_, expected, atol=1e-4)
    np.testing.assert_allclose(kmm.weights_, expected / expected.mean(), atol=1e-4)


@pytest.mark.parametrize(("bound", "ridge"), [(1000, 0.1), (2, 0.01), (4, 1e-4)])
def test_low_rank_kmm_at_full_rank_solves_the_ridge_program(bound, ridge):
    source, target = samples()
    kmm = KMM(gamma=0.5, ridge=ridge, B=bound, standardize=False).fit(source, target)
    expected = slsqp(source, target, 0.5, bound, 0, ridge)
    np.testing.assert_allclose(kmm.weights_, expected, atol=1e-4)


def test_kliep_maximises_the_penalised_likelihood():
    source, target = samples()
    matrix = rbf_kernel(np.vstack([source, target]), gamma=0.5)

    def objective(beta):
        scores = matrix @ beta
        return np.log(np.exp(scores[:30]).mean()) - scores[30:].mean() + 0.05 * beta @ scores

    ratio = np.exp(matrix[:30] @ optimize.minimize(objective, np.zeros(50), tol=1e-7).x)
    kliep = KLIEP(gamma=0.5, ridge=0.1, standardize=False).fit(source, target)
    np.testing.assert_allclose(kliep.weights_, ratio / ratio.mean(), atol=5e-3)


def test_leave_one_out_equals_refitting():
    source, target = samples()

    def ratio(source, target, row, ridge):
        centred, centre = source - source.mean(axis=0), source.mean(axis=0)
        matrix = centred.T @ centred / len(source) + ridge * np.eye(2)
        return 1 + (row - centre) @ np.linalg.solve(matrix, target.mean(axis=0) - centre)

    at_source, at_target = leave_one_out(source, target, np.array([0.3]))
    without = [ratio(np.delete(source, i, 0), target, source[i], 0.3 * 30 / 29) for i in range(30)]
    np.testing.assert_allclose(at_source[:, 0], without)
    without = [ratio(source, np.delete(target, i, 0), target[i], 0.3) for i in range(20)]
    np.testing.assert_allclose(at_target[:, 0], without)


def test_kmm_holds_little_more_than_its_features():
    rng = np.random.default_rng(0)
    source, target = rng.normal(size=(50_000, 2)), rng.normal(0.5, size=(50_000, 2))
    tracemalloc.start()
    KMM(rank=32).fit(source, target)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * 50_000 * 32 * 8


def test_exact_kmm_refuses_large_inputs():
    with pytest.raises(ValueError, match="at most 5000 source rows"):
        KMM(solver="exact", rank=2).fit(np.arange(5001.0), np.arange(3.0))
