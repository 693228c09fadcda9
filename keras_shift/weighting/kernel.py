"""The Gaussian kernel exp(−γ‖x − x'‖²), and finite bases built from it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

_CHUNK = 2048  # rows whose kernel values stay in cache


def subsample(x: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """At most `size` rows of `x`, in random order."""
    return x[rng.choice(len(x), min(size, len(x)), replace=False)]


def squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """‖aᵢ − bⱼ‖² for all pairs of rows."""
    squares = a @ (-2 * b.T)
    squares += np.einsum("ij,ij->i", a, a)[:, None]
    squares += np.einsum("ij,ij->i", b, b)
    return np.maximum(squares, 0, out=squares)


def kernel(a: np.ndarray, b: np.ndarray, gamma: float) -> np.ndarray:
    """The kernel between all pairs of rows."""
    exponent = squared_distances(a, b)
    exponent *= -gamma
    # The floor keeps products of kernel values out of the slow subnormal range.
    return np.exp(np.maximum(exponent, -100, out=exponent), out=exponent)


def median_gamma(x: np.ndarray) -> float:
    """One over the median squared distance between distinct rows."""
    squares = squared_distances(x, x)
    distinct = squares[squares > 1e-12 * np.einsum("ij,ij->i", x, x).max()]
    return 1 / float(np.median(distinct)) if distinct.size else 1.0


def landmarks(
    source: np.ndarray, target: np.ndarray, size: int, rng: np.random.Generator
) -> np.ndarray:
    """At most `size` rows, half from each sample where both have enough."""
    from_target = subsample(target, max(size // 2, size - len(source)), rng)
    return np.vstack([subsample(source, size - len(from_target), rng), from_target])


@dataclass(frozen=True)
class Basis:
    """The features φ(x) = k(x, centres) · projection."""

    centres: np.ndarray
    gamma: float
    projection: np.ndarray

    @classmethod
    def gaussians(cls, centres: np.ndarray, gamma: float) -> Self:
        """One Gaussian bump on each centre."""
        return cls(centres, gamma, np.eye(len(centres)))

    @classmethod
    def nystrom(cls, centres: np.ndarray, gamma: float) -> Self:
        """Features whose inner products approximate the kernel, exactly so on the centres."""
        values, vectors = np.linalg.eigh(kernel(centres, centres, gamma))
        kept = values > 1e-10 * values[-1]
        return cls(centres, gamma, vectors[:, kept] / np.sqrt(values[kept]))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self._times(x, self.projection)

    def combine(self, x: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """φ(x) · coefficients, without holding φ(x)."""
        return self._times(x, self.projection @ coefficients)

    def mean(self, x: np.ndarray) -> np.ndarray:
        """The mean of φ over the rows, without holding φ(x)."""
        chunks = (x[i : i + _CHUNK] for i in range(0, len(x), _CHUNK))
        total = sum(kernel(chunk, self.centres, self.gamma).sum(axis=0) for chunk in chunks)
        return total @ self.projection / len(x)

    def _times(self, x: np.ndarray, right: np.ndarray) -> np.ndarray:
        result = np.empty((len(x), *right.shape[1:]))
        for i in range(0, len(x), _CHUNK):
            result[i : i + _CHUNK] = kernel(x[i : i + _CHUNK], self.centres, self.gamma) @ right
        return result


def gram(phi: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Σ wᵢ φᵢ φᵢᵀ for non-negative weights, without copying all of φ."""
    total = np.zeros((phi.shape[1], phi.shape[1]))
    rows = np.flatnonzero(weights)
    for i in range(0, len(rows), _CHUNK):
        chunk = rows[i : i + _CHUNK]
        scaled = phi[chunk] * np.sqrt(weights[chunk], dtype=float)[:, None]
        total += scaled.T @ scaled
    return total
