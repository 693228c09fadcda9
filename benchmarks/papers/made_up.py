"""Stand-ins for the image datasets, so that a suite can be tried where they are not."""

import zlib

import numpy as np

import keras_shift as ks

_ROWS, _TEST_ROWS, _CLASSES = 400, 120, 10


def images(name: str, size: int | None = None) -> "ks.data.Dataset":
    """Noisy copies of one blocky pattern per class, grey or in colour like the real dataset."""
    side, channels = (28, 1) if "mnist" in name.lower() else (32, 3)
    side = size or side
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    block = np.arange(side) * 4 // side
    patterns = rng.uniform(40, 215, (_CLASSES, 4, 4, channels))[:, block][:, :, block]
    y = rng.permutation(np.arange(_ROWS + _TEST_ROWS) % _CLASSES)
    x = rng.normal(patterns[y], 30).clip(0, 255).astype(np.uint8)
    return ks.data.Dataset(
        f"made-up {name}",
        x[:_ROWS],
        y[:_ROWS],
        class_names=tuple(map(str, range(_CLASSES))),
        x_test=x[_ROWS:],
        y_test=y[_ROWS:],
    )
