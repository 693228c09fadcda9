"""`corrupt`: checks the images, brings them to one layout, and applies a corruption in chunks.

Each corruption is a function `(x, rng, scale, *constants)` of float32 images
(count, height, width, channels) in [0, 1]. It leaves `x` unchanged and need not clip.
"""

import math
import zlib
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ....text import suggestion
from . import blur, digital, noise, weather

_REFERENCE_SIDE = 32
_CHUNK_VALUES = 2**18

# The constants of CIFAR-10-C at severities 1 to 5.
_TABLE: dict[str, tuple[Callable[..., np.ndarray], list[Any]]] = {
    "gaussian_noise": (noise.gaussian, [0.04, 0.06, 0.08, 0.09, 0.10]),
    "shot_noise": (noise.shot, [500, 250, 100, 75, 50]),
    "impulse_noise": (noise.impulse, [0.01, 0.02, 0.03, 0.05, 0.07]),
    "speckle_noise": (noise.speckle, [0.06, 0.10, 0.12, 0.16, 0.20]),
    "gaussian_blur": (blur.gaussian, [0.4, 0.6, 0.7, 0.8, 1.0]),
    "glass_blur": (
        blur.glass,
        [(0.05, 1, 1), (0.25, 1, 1), (0.4, 1, 1), (0.25, 1, 2), (0.4, 1, 2)],
    ),
    "defocus_blur": (blur.defocus, [(0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)]),
    "motion_blur": (blur.motion, [(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)]),
    "zoom_blur": (blur.zoom, [7, 12, 16, 21, 26]),
    "fog": (weather.fog, [(0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)]),
    "frost": (weather.frost, [(1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45)]),
    "snow": (
        weather.snow,
        [
            (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
            (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
            (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
            (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
            (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
        ],
    ),
    "spatter": (
        weather.spatter,
        [
            (0.62, 0.1, 0.7, 0.7, 0.5, "water"),
            (0.65, 0.1, 0.8, 0.7, 0.5, "water"),
            (0.65, 0.3, 1, 0.69, 0.5, "water"),
            (0.65, 0.1, 0.7, 0.69, 0.6, "mud"),
            (0.65, 0.1, 0.5, 0.68, 0.6, "mud"),
        ],
    ),
    "contrast": (digital.contrast, [0.75, 0.5, 0.4, 0.3, 0.15]),
    "brightness": (digital.brightness, [0.05, 0.1, 0.15, 0.2, 0.3]),
    "saturate": (digital.saturate, [(0.3, 0), (0.1, 0), (1.5, 0), (2, 0.1), (2.5, 0.2)]),
    "jpeg_compression": (digital.jpeg, [80, 65, 58, 50, 40]),
    "pixelate": (digital.pixelate, [0.95, 0.9, 0.85, 0.75, 0.65]),
    "elastic_transform": (
        digital.elastic,
        [(0, 0, 2.56), (1.6, 6.4, 2.24), (2.56, 1.92, 1.92), (3.2, 1.28, 1.6), (3.2, 0.96, 0.96)],
    ),
}

CORRUPTIONS = tuple(_TABLE)
"""The names of the corruptions: noise, blur, weather, then digital."""


def corrupt(
    images: ArrayLike,
    name: str,
    severity: int = 3,
    *,
    seed: int | np.random.Generator | None = 0,
    value_range: tuple[float, float] | None = None,
    scale: float | None = None,
) -> np.ndarray:
    """Returns corrupted copies of images, in the same shape and dtype.

    The constants are CIFAR-10-C's, but the pictures are not the official ones: frost is a generated
    texture, and the random draws differ. Report results on them as generated.

    Args:
        images: `(count, height, width, channels)`, `(count, height, width)`, or one image. An array
            of three axes is one image if the last has 1, 3 or 4 entries. The fourth of four
            channels is alpha, and is kept. `"saturate"` leaves one-channel images as they are.
        name: One of `CORRUPTIONS`.
        severity: 1 (mild) to 5.
        seed: The same seed and arguments give the same result, and each image has its own draw.
            None or a `numpy.random.Generator` gives new draws on every call.
        value_range: The values of black and white. The default is `(0, 1)` for floats,
            `(0, 65535)` for uint16 and `(0, 255)` for other integers.
        scale: Multiplies the reach of blurs and warps and the size of flakes and drops. The default
            is the shorter side over 32 pixels, and at least 1, so that a severity looks alike at
            every resolution. Noise, JPEG and pixelation act on pixels at any scale.

    Example:
        >>> import keras_shift as ks
        >>> import numpy as np
        >>> images = np.full((8, 32, 32, 3), 100, "uint8")
        >>> int(ks.data.corrupt(images, "brightness", 4).max())
        151
    """
    if not isinstance(name, str) or name not in _TABLE:
        raise ValueError(
            f"`name` must be one of {CORRUPTIONS}. Received: name={name!r}."
            + suggestion(str(name), CORRUPTIONS)
        )
    if not isinstance(severity, Integral) or not 1 <= severity <= 5:
        raise ValueError(f"`severity` must be 1, 2, 3, 4 or 5. Received: severity={severity!r}")
    images = np.asarray(images)
    batch = _as_batch(images)
    black, white = _checked_range(batch, value_range)
    count, height, width, channels = batch.shape
    if scale is None:
        scale = max(1.0, min(height, width) / _REFERENCE_SIDE)
    elif not isinstance(scale, Real) or not 0 < scale < math.inf:
        raise ValueError(f"`scale` must be a positive number. Received: scale={scale!r}")

    function, levels = _TABLE[name]
    level = levels[severity - 1]
    constants = level if isinstance(level, tuple) else (level,)
    rng = _generator(seed, name, severity)
    colours = slice(3 if channels == 4 else channels)
    rows = max(1, _CHUNK_VALUES // (height * width * channels))
    result = batch.copy()
    for start in range(0, count, rows):
        chunk = result[start : start + rows, ..., colours]
        x = np.clip((chunk.astype(np.float32) - black) / (white - black), 0, 1)
        x = np.clip(function(x, rng, float(scale), *constants), 0, 1) * (white - black) + black
        chunk[...] = x if batch.dtype.kind == "f" else np.rint(x)
    return result.reshape(images.shape)


def _as_batch(images: np.ndarray) -> np.ndarray:
    if images.dtype.kind not in "uif":
        raise ValueError(
            "`images` must be an array of integers or floats; corrupt images of different sizes "
            f"one by one. Received: dtype {images.dtype}"
        )
    if images.ndim == 2:
        batch = images[None, ..., None]
    elif images.ndim == 3:
        batch = images[None] if images.shape[-1] in (1, 3, 4) else images[..., None]
    else:
        batch = images
    if batch.ndim != 4 or 0 in batch.shape[1:]:
        raise ValueError(
            "`images` must be (count, height, width, channels), (count, height, width) or one "
            f"image. Received: shape {images.shape}"
        )
    if batch.shape[1] in (1, 3) and min(batch.shape[2:]) > 4 and images.ndim == 4:
        raise ValueError(
            "`images` must have their channels last: pass `np.moveaxis(images, 1, -1)`. "
            f"Received: shape {images.shape}"
        )
    return batch


def _checked_range(
    batch: np.ndarray, value_range: tuple[float, float] | None
) -> tuple[float, float]:
    floats = batch.dtype.kind == "f"
    if value_range is None:
        value_range = (0, 1 if floats else 65535 if batch.dtype == np.uint16 else 255)
    ends = np.asarray(value_range, dtype=float)
    limits = np.finfo(batch.dtype) if floats else np.iinfo(batch.dtype)
    if ends.shape != (2,) or not float(limits.min) <= ends[0] < ends[1] <= float(limits.max):
        raise ValueError(
            f"`value_range` must be (black, white), rising and within what {batch.dtype} holds. "
            f"Received: value_range={value_range!r}"
        )
    black, white = float(ends[0]), float(ends[1])
    if batch.size:
        low, high = float(batch.min()), float(batch.max())
        if not math.isfinite(high - low):
            raise ValueError("`images` hold NaN or infinite values. Replace them first.")
        slack = 1e-3 * (white - black)  # resizing overshoots by rounding errors
        if low < black - slack or high > white + slack:
            raise ValueError(
                f"`images` run from {low:g} to {high:g}, outside {black:g} to {white:g}. Pass the "
                "values of black and white, such as `value_range=(0, 255)`, and corrupt images "
                "before standardising them."
            )
    return black, white


def _generator(
    seed: int | np.random.Generator | None, name: str, severity: int
) -> np.random.Generator:
    if seed is None or isinstance(seed, np.random.Generator):
        return np.random.default_rng(seed)
    if not isinstance(seed, Integral) or seed < 0:
        raise ValueError(
            "`seed` must be an integer from 0, a numpy.random.Generator or None. "
            f"Received: seed={seed!r}"
        )
    return np.random.default_rng([int(seed), zlib.crc32(name.encode()), int(severity)])
