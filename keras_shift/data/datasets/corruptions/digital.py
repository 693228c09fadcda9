"""Changes of colour, resolution, compression and geometry."""

import io

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from .filters import smooth


def contrast(x: np.ndarray, rng: Generator, scale: float, factor: float) -> np.ndarray:
    """Shrinks each channel towards its mean."""
    means = x.mean(axis=(1, 2), keepdims=True, dtype=np.float64).astype(np.float32)
    return means + factor * (x - means)


def brightness(x: np.ndarray, rng: Generator, scale: float, added: float) -> np.ndarray:
    """Adds to the value of HSV, which scales all channels alike."""
    value = _value(x)
    tint = np.divide(x, value, out=np.ones_like(x), where=value > 0)
    return tint * np.minimum(value + added, 1)


def saturate(
    x: np.ndarray, rng: Generator, scale: float, factor: float, offset: float
) -> np.ndarray:
    """Scales and shifts the saturation of HSV. Grey has hue 0, so an offset turns it red."""
    value = _value(x)
    chroma = value + _value(-x)
    saturation = np.divide(chroma, value, out=np.zeros_like(value), where=value > 0)
    red = np.ones_like(x)
    red[..., 0] = 0
    hue = np.divide(value - x, chroma, out=red, where=chroma > 0)
    return value * (1 - hue * np.minimum(saturation * factor + offset, 1))


def jpeg(x: np.ndarray, rng: Generator, scale: float, quality: int) -> np.ndarray:
    """Encodes and decodes each RGB image, or else each channel."""
    pixels = np.rint(x * 255).astype(np.uint8)
    for image in pixels:
        for plane in [image] if x.shape[-1] == 3 else np.moveaxis(image, -1, 0):
            file = io.BytesIO()
            Image.fromarray(plane).save(file, "JPEG", quality=quality)
            plane[...] = np.asarray(Image.open(file))
    return pixels / np.float32(255)


def pixelate(x: np.ndarray, rng: Generator, scale: float, factor: float) -> np.ndarray:
    """Shrinks by `factor` and enlarges again, with a box filter."""
    for axis in (2, 1):
        # The filter is separable, so all lines of the batch pass through Pillow as one image.
        lines = np.moveaxis(x, axis, -1)
        image = Image.fromarray(lines.reshape(-1, lines.shape[-1]))
        small = image.resize(
            (max(1, int(image.width * factor)), image.height), Image.Resampling.BOX
        )
        restored = np.asarray(small.resize(image.size, Image.Resampling.BOX))
        x = np.moveaxis(restored.reshape(lines.shape), -1, axis)
    return x


def elastic(
    x: np.ndarray, rng: Generator, scale: float, amplitude: float, sigma: float, jitter: float
) -> np.ndarray:
    """An affine warp that moves three points by up to `jitter`, then a smooth random one."""
    count, height, width, _ = x.shape
    grid = np.indices((height, width), np.float32)
    corners = np.array([height, width]) // 2 + max(1, min(height, width) // 3) * np.array(
        [[1, 1], [-1, 1], [-1, -1]]
    )
    # On a tiny image the full jitter could fold the three points onto a line.
    jitter = min(jitter * scale, min(height, width) / 8)
    moved = corners + rng.uniform(-jitter, jitter, (count, 3, 2))
    affine = np.linalg.inv(np.concatenate([moved, np.ones((count, 3, 1))], axis=-1)) @ corners
    sources = np.einsum("khw,nkd->ndhw", [*grid, np.ones((height, width))], affine)
    x = _warp(x, sources)
    if amplitude == 0:
        return x
    # Smoothing `scale` times wider leaves noise `scale` times weaker, hence the square.
    noise = rng.uniform(-1, 1, (count, height, width, 2))
    shifts = amplitude * scale**2 * smooth(noise, sigma * scale, mode="reflect")
    return _warp(x, grid + np.moveaxis(shifts, -1, 1))


def _warp(x: np.ndarray, sources: np.ndarray) -> np.ndarray:
    warped = np.empty_like(x)
    for image, channel in np.ndindex(len(x), x.shape[-1]):
        warped[image, ..., channel] = ndimage.map_coordinates(
            x[image, ..., channel], sources[image], order=1, mode="mirror"
        )
    return warped


def _value(x: np.ndarray) -> np.ndarray:
    """The largest channel. NumPy reduces a short last axis slowly, so it is moved first."""
    return np.ascontiguousarray(np.moveaxis(x, -1, 0)).max(axis=0)[..., None]
