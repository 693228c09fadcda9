"""The changes that make each image fragment a domain of its own."""

import numpy as np


def rotate(images: np.ndarray, degrees: float) -> np.ndarray:
    """Turns (rows, height, width, channels) images anticlockwise, with black outside them."""
    if degrees == 0:
        return images
    height, width = images.shape[1:3]
    centre = np.array([[height - 1], [width - 1]]) / 2
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    grid = np.indices((height, width)).reshape(2, -1)
    source = np.array([[cos, sin], [-sin, cos]]) @ (grid - centre) + centre

    # All images share one bilinear map; scipy.ndimage would rebuild it for each of them.
    pixels = _pixels(images)
    turned = np.zeros(pixels.shape, np.float32)
    for step in np.ndindex(2, 2):
        corner = np.floor(source).astype(int) + np.array(step)[:, None]
        inside = ((corner >= 0) & (corner <= 2 * centre)).all(axis=0)
        weight = (1 - np.abs(source - corner)).prod(axis=0) * inside
        index = np.ravel_multi_index(tuple(corner), (height, width), mode="clip")
        turned += pixels.take(index, axis=1) * weight.astype(np.float32)[:, None]
    if images.dtype.kind != "f":
        turned = turned.round()
    return turned.astype(images.dtype, copy=False).reshape(images.shape)


def permute(images: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Puts every image's pixels in the given order. A pixel's channels stay together."""
    return _pixels(images).take(order, axis=1).reshape(images.shape)


def _pixels(images: np.ndarray) -> np.ndarray:
    rows, height, width, channels = images.shape
    return images.reshape(rows, height * width, channels)
