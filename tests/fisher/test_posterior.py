"""The posterior as a value, against dense matrices and with no model."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg

from keras_shift.fisher.posterior import Posterior
from keras_shift.fisher.structures import Diagonal, Full, Kronecker, full

DAMPING = 0.3


def random_posterior(seed):
    rng = np.random.default_rng(seed)
    m, g = rng.normal(size=(9, 4, 2)), rng.normal(size=(9, 5))
    factors = {
        "inputs": np.einsum("riu,rju->ij", m, m),
        "outputs": np.einsum("riu,riv->uv", m, m),
        "squares": np.square(m).sum(0),
    }
    blocks = (
        Kronecker({"0.kernel": (3, 2), "0.bias": (2,)}, factors),
        Full({"1.kernel": (1, 3), "1.bias": (2,)}, {"matrix": g.T @ g}),
        Diagonal({"2.gamma": (3,)}, {"squares": rng.random(3)}),
    )
    posterior = Posterior({}, blocks, 9.0, 9.0, 1.0)
    anchor = {key: rng.normal(size=shape) for key, shape in posterior.shapes.items()}
    return replace(posterior, anchor=anchor).map(np.float32)


def dense(block, function):
    units = np.eye(block.size, dtype="float32")
    return np.array([np.ravel(block.joined(function(block.split(unit)))) for unit in units])


def matrix(posterior, damping=DAMPING):
    parts = (dense(b, lambda v, b=b: b.times(v, damping)) for b in posterior.blocks)
    return scipy.linalg.block_diag(*parts)


def test_decay_and_addition():
    first, second = random_posterior(0), random_posterior(1)
    both = first.decayed(0.5) + second
    expected = 0.5 * matrix(first) + matrix(second)
    np.testing.assert_allclose(matrix(both)[8:, 8:], expected[8:, 8:], atol=1e-5)
    assert np.trace(matrix(both)[:8, :8]) == pytest.approx(np.trace(expected[:8, :8]), rel=1e-5)
    assert (both.rows, both.all_rows, both.fragments, both.anchor) == (13.5, 18, 2, second.anchor)
    with pytest.raises(ValueError, match="same blocks"):
        first + replace(second, blocks=second.blocks[:1])


def test_it_is_saved_with_its_layout():
    posterior = random_posterior(0)
    state = posterior.to_state()
    assert "memory:fisher:kronecker 0.kernel:inputs" in state
    loaded = Posterior.from_state(state)
    assert loaded.layout == posterior.layout
    np.testing.assert_array_equal(matrix(loaded), matrix(posterior))


def test_resizing_moves_the_curvature_with_its_weights():
    posterior = random_posterior(0)
    sources = {
        "0.kernel": np.array([[1, -1, 0], [3, -1, 2], [5, -1, 4]]),
        "0.bias": np.array([1, -1, 0]),
        "1.bias": np.array([0, 1, -1]),
        "2.gamma": np.array([-1, 2, 1, 0]),
    }
    index = np.array([1, -1, 0, 3, -1, 2, 5, -1, 4, 7, -1, 6, 8, 9, 10, 11, 12, -1, -1, 15, 14, 13])
    expected = np.pad(matrix(posterior, 0), (0, 1))[np.ix_(index, index)]
    wider = posterior.resized(sources)
    np.testing.assert_allclose(matrix(wider, 0), expected, atol=1e-5)
    np.testing.assert_array_equal(wider.anchor["0.bias"][[2, 0]], posterior.anchor["0.bias"])


@pytest.mark.parametrize("index", range(3))
def test_softening_inverts_the_identity_plus_the_curvature(index):
    block = random_posterior(0).blocks[index]
    spectrum = block.spectrum(DAMPING)
    expected = np.linalg.inv(
        np.eye(block.size) + 2 * dense(block, lambda v: block.times(v, DAMPING))
    )
    found = dense(block, lambda v: block.softened(spectrum, v, 2.0))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_leading_directions_of_a_large_matrix_still_bound_the_step(monkeypatch):
    monkeypatch.setattr(full, "_MOST_EXACT", 10)
    monkeypatch.setattr(full, "_LEADING", 8)
    g = np.random.default_rng(0).normal(size=(200, 40)) * 0.8 ** np.arange(40)
    block = Full({"0.kernel": (40,)}, {"matrix": np.float32(g.T @ g)})
    spectrum = block.spectrum(0)
    softened = dense(block, lambda v: block.softened(spectrum, v, 50.0))
    assert np.linalg.eigvals(softened @ (50 * g.T @ g)).real.max() < 1.01
