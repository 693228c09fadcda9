"""Blurs. Lengths are in pixels of a 32-pixel image, and grow with `scale`."""

import math

import numpy as np
from numpy.random import Generator
from scipy import fft, ndimage

from .filters import resample, smear, smooth


def gaussian(x: np.ndarray, rng: Generator, scale: float, sigma: float) -> np.ndarray:
    """A Gaussian blur."""
    return smooth(x, sigma * scale)


def glass(
    x: np.ndarray, rng: Generator, scale: float, sigma: float, reach: int, passes: int
) -> np.ndarray:
    """Between two blurs, each cell of `scale` pixels shows a random neighbour, `passes` times."""
    count, height, width, _ = x.shape
    cell = max(1, round(scale))
    cells = (math.ceil(height / cell), math.ceil(width / cell))
    x = smooth(x, sigma * scale)
    images, rows, columns = np.ogrid[:count, :height, :width]
    for _ in range(passes):
        moves = cell * rng.integers(-reach, reach, (2, count, *cells))
        down, right = moves.repeat(cell, axis=2).repeat(cell, axis=3)[..., :height, :width]
        x = x[images, np.clip(rows + down, 0, height - 1), np.clip(columns + right, 0, width - 1)]
    return smooth(x, sigma * scale)


def defocus(x: np.ndarray, rng: Generator, scale: float, radius: float, sigma: float) -> np.ndarray:
    """Convolves with a disk whose edge is smoothed."""
    edge = math.ceil(scale)
    reach = math.floor(radius * scale) + edge
    rows, columns = np.ogrid[-reach : reach + 1, -reach : reach + 1]
    disk = (rows**2 + columns**2 <= (radius * scale) ** 2).astype(np.float32)
    kernel = ndimage.gaussian_filter(disk / disk.sum(), sigma * scale, mode="constant", radius=edge)
    padded = np.pad(x, [(0, 0), (reach, reach), (reach, reach), (0, 0)], mode="reflect")
    size = padded.shape[1:3]
    spectrum = fft.rfft2(padded, axes=(1, 2)) * fft.rfft2(kernel, size)[..., None]
    return fft.irfft2(spectrum, size, axes=(1, 2))[:, 2 * reach :, 2 * reach :]


def motion(x: np.ndarray, rng: Generator, scale: float, radius: float, sigma: float) -> np.ndarray:
    """Smears each image along a line within 45° of the horizontal."""
    return smear(x, radius * scale, sigma * scale, rng.uniform(-45, 45, len(x)))


def zoom(x: np.ndarray, rng: Generator, scale: float, copies: int) -> np.ndarray:
    """Averages the image with copies zoomed by 1, 1.01, 1.02 and so on."""
    x = np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 0, 2)), 2, 0)  # `resample`'s own layout
    return sum((resample(x, x.shape[1:3], 1 + step / 100) for step in range(copies)), x) / (
        copies + 1
    )
