"""Noise, drawn anew for every pixel and channel."""

import numpy as np
from numpy.random import Generator


def gaussian(x: np.ndarray, rng: Generator, scale: float, deviation: float) -> np.ndarray:
    """Adds normal noise."""
    return x + deviation * rng.standard_normal(x.shape, np.float32)


def shot(x: np.ndarray, rng: Generator, scale: float, photons: float) -> np.ndarray:
    """Counts photons, of which white has `photons` on average."""
    return rng.poisson(x * photons) / photons


def impulse(x: np.ndarray, rng: Generator, scale: float, share: float) -> np.ndarray:
    """Sets `share` of the values to 0 or 1, half each."""
    draw = rng.random(x.shape, np.float32)
    return np.where(draw < share, draw < share / 2, x)


def speckle(x: np.ndarray, rng: Generator, scale: float, deviation: float) -> np.ndarray:
    """Multiplies by normal noise around 1."""
    return x * (1 + deviation * rng.standard_normal(x.shape, np.float32))
