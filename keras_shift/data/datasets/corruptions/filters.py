"""Filters that several corruptions use, on whole batches (count, height, width, ...)."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage


def smooth(x: np.ndarray, sigma: float, mode: str = "nearest") -> np.ndarray:
    """A Gaussian blur of each image and channel."""
    return ndimage.gaussian_filter(x, sigma, mode=mode, axes=(1, 2))


def smear(x: np.ndarray, radius: float, sigma: float, degrees: np.ndarray) -> np.ndarray:
    """A motion blur: half a Gaussian along a line, at each image's own angle."""
    steps = np.arange(min(round(2 * radius), math.ceil(4 * sigma)) + 1)
    weights = np.exp(-0.5 * (steps / sigma) ** 2)
    reach = len(steps) - 1
    padded = np.pad(x, [(0, 0), (reach, reach), (reach, reach), (0, 0)], mode="edge")
    shifted = np.moveaxis(sliding_window_view(padded, x.shape[1:3], axis=(1, 2)), 3, -1)
    images, angles = np.arange(len(x)), np.radians(degrees)
    total = np.zeros_like(x)
    for step, weight in zip(steps, weights / weights.sum(), strict=True):
        down = np.rint(step * np.sin(angles)).astype(int)
        right = np.rint(step * np.cos(angles)).astype(int)
        total += float(weight) * shifted[images, reach + down, reach + right]
    return total


def resample(x: np.ndarray, size: tuple[int, ...], zoom: float = 1.0) -> np.ndarray:
    """The middle 1/`zoom` of each image, interpolated linearly to `size`."""
    if zoom == 1 and size == x.shape[1:3]:
        return x
    # Each pixel's values for the whole batch lie together, which makes the look-ups long copies.
    x = np.ascontiguousarray(np.moveaxis(x, 0, 2))
    for axis, new in enumerate(size):
        old = x.shape[axis]
        at = np.clip(
            (np.arange(new) - (new - 1) / 2) * old / new / zoom + (old - 1) / 2, 0, old - 1
        )
        below = at.astype(int)
        share = (at - below).astype(np.float32).reshape(-1, *[1] * (x.ndim - axis - 1))
        lower, upper = x.take(below, axis), x.take(np.minimum(below + 1, old - 1), axis)
        x = lower + share * (upper - lower)
    return np.moveaxis(x, 2, 0)
