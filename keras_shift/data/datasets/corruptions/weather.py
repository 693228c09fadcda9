"""Weather: generated layers laid over the image.

Drops are drawn on a grid `scale` times coarser than the image. Flakes and ice grow only with its
square root: any larger, they stop looking like snow and frost.
"""

import numpy as np
from numpy.random import Generator

from .filters import resample, smear, smooth

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_WATER = (175, 238, 238)
_MUD = (63, 42, 20)
_ICE = (215, 235, 255)


def fog(x: np.ndarray, rng: Generator, scale: float, strength: float, decay: float) -> np.ndarray:
    """Adds a diamond-square cloud, then scales back under the image's brightest value."""
    count, height, width, _ = x.shape
    # The finest levels of a larger map would be far below one grey level.
    side = min(256, 1 << (max(height, width, 2) - 1).bit_length())
    cloud = _diamond_square(rng, count, side, decay)[..., None]
    cloud = resample(cloud, (max(side, height, width),) * 2)[:, :height, :width]
    brightest = x.max(axis=(1, 2, 3), keepdims=True)
    return (x + strength * cloud) * brightest / (brightest + strength)


def frost(
    x: np.ndarray, rng: Generator, scale: float, image_weight: float, frost_weight: float
) -> np.ndarray:
    """Adds a bluish texture: patches of rime, crossed by needles of ice that meet at 60°."""
    scale **= 0.5
    grid = _grid(x, scale)
    rime = _standardised(smooth(rng.standard_normal(grid, np.float32), 4 * scale, mode="wrap"))
    grain = _standardised(smooth(rng.standard_normal(grid, np.float32), 0.6))
    sparks = resample((rng.random(grid) < 0.02).astype(np.float32), x.shape[1:3])
    turn = rng.uniform(0, 60, len(x))
    needles = sum(smear(sparks, 3 * scale, 2.5 * scale, turn + 60 * arm) for arm in range(6))
    texture = resample(0.5 + 0.12 * rime + 0.05 * grain, x.shape[1:3]) + 0.8 * needles
    return image_weight * x + frost_weight * np.clip(texture, 0, 1) * _colour(_ICE, x)


def snow(
    x: np.ndarray,
    rng: Generator,
    scale: float,
    mean: float,
    deviation: float,
    zoom: float,
    threshold: float,
    radius: float,
    sigma: float,
    image_weight: float,
) -> np.ndarray:
    """Whitens the image, then adds a layer of falling flakes and its half turn."""
    scale **= 0.5
    grid = _grid(x, scale)
    flakes = resample(mean + deviation * rng.standard_normal(grid, np.float32), grid[1:3], zoom)
    flakes = resample(np.where(flakes < threshold, 0, np.minimum(flakes, 1)), x.shape[1:3])
    flakes = smear(flakes, radius * scale, sigma * scale, rng.uniform(-135, -45, len(x)))
    grey = (x @ _LUMA if x.shape[-1] == 3 else x.mean(axis=-1))[..., None]
    whitened = image_weight * x + (1 - image_weight) * np.maximum(x, 1.5 * grey + 0.5)
    return whitened + flakes + flakes[:, ::-1, ::-1]


def spatter(
    x: np.ndarray,
    rng: Generator,
    scale: float,
    mean: float,
    deviation: float,
    sigma: float,
    threshold: float,
    amount: float,
    liquid: str,
) -> np.ndarray:
    """Puts drops where a smooth random field passes `threshold`.

    `amount` is the strength of water, which lightens, or the smoothing of mud, which covers.
    """
    field = smooth(mean + deviation * rng.standard_normal(_grid(x, scale), np.float32), sigma)
    field = resample(field, x.shape[1:3])
    wet = field > threshold
    if liquid == "mud":
        cover = smooth(wet.astype(np.float32), amount * scale)
        cover[cover < 0.8] = 0
        return x + cover * (_colour(_MUD, x) - x)
    # Light from the upper left: a drop is brightest where it slopes that way.
    slope = _standardised(field - np.roll(field, max(1, round(scale)), axis=(1, 2)))
    return x + amount * wet * np.clip(0.5 + 0.25 * slope, 0.1, 1) * _colour(_WATER, x)


def _diamond_square(rng: Generator, count: int, side: int, decay: float) -> np.ndarray:
    """Maps in [0, 1] that wrap at the edges. The roughness falls by `decay`² at each halving."""
    maps = np.zeros((count, 1, 1), np.float32)
    roughness = 1.0
    while maps.shape[1] < side:
        jitter = rng.uniform(-roughness, roughness, (3, *maps.shape))
        across, down = maps + np.roll(maps, -1, 2), maps + np.roll(maps, -1, 1)
        centres = (across + np.roll(across, -1, 1)) / 4 + jitter[0]
        finer = np.empty((count, 2 * maps.shape[1], 2 * maps.shape[2]), np.float32)
        finer[:, ::2, ::2] = maps
        finer[:, 1::2, 1::2] = centres
        finer[:, ::2, 1::2] = (across + centres + np.roll(centres, 1, 1)) / 4 + jitter[1]
        finer[:, 1::2, ::2] = (down + centres + np.roll(centres, 1, 2)) / 4 + jitter[2]
        maps, roughness = finer, roughness / decay**2
    maps -= maps.min(axis=(1, 2), keepdims=True)
    return maps / maps.max(axis=(1, 2), keepdims=True)


def _grid(x: np.ndarray, scale: float) -> tuple[int, int, int, int]:
    return len(x), max(1, round(x.shape[1] / scale)), max(1, round(x.shape[2] / scale)), 1


def _standardised(x: np.ndarray) -> np.ndarray:
    return (x - x.mean(axis=(1, 2), keepdims=True)) / (x.std(axis=(1, 2), keepdims=True) + 1e-6)


def _colour(rgb: tuple[int, int, int], x: np.ndarray) -> np.ndarray:
    """A colour for RGB images, and its grey for all others."""
    colour = np.array(rgb, np.float32) / 255
    return colour if x.shape[-1] == 3 else colour @ _LUMA
