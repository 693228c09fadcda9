"""What a provider of images must do, and the helpers that providers share."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from ....text import quote
from ...errors import DataError
from ...tables.dataset import Dataset

Reader = Callable[[], Dataset]
"""Reads a dataset that has been found. Its images are uint8, (rows, height, width, channels)."""


@dataclass(frozen=True)
class Request:
    """A dataset's name, what followed its slash, the data folder, and the side to resize to."""

    name: str
    variant: str
    folder: Path
    size: int | None = None

    def __str__(self) -> str:
        return f"{self.name}/{self.variant}" if self.variant else self.name

    def unknown_variant(self, allowed: str) -> DataError:
        """The error for a variant that does not exist."""
        return DataError(f"{quote(self.name)} has no variant {quote(self.variant)}. {allowed}")


class Provider(Protocol):
    """Where one dataset comes from."""

    @property
    def class_names(self) -> tuple[str, ...]:
        """The labels, for files that do not name them."""

    def find(self, request: Request) -> Reader | None:
        """A reader, if the files are there. It opens none of them."""

    def tfds_names(self, request: Request) -> list[str]:
        """What tensorflow-datasets would have to download, if it has the dataset."""

    def by_hand(self, request: Request) -> str:
        """How to get it otherwise, to follow "You can"."""


def key(name: str) -> str:
    """A name without its case and punctuation, so that CIFAR-10-C is cifar10_c."""
    return re.sub(r"[-_ ]", "", name.casefold())


def numbered(count: int) -> tuple[str, ...]:
    """Class names for classes that have only numbers."""
    return tuple(map(str, range(count)))


def subfolders(folder: Path, name: str) -> list[Path]:
    """The folders in `folder` that are called `name` in any spelling, and itself if it is."""
    try:
        candidates = [*sorted(folder.iterdir()), folder]
    except OSError:
        return []
    return [path for path in candidates if key(path.name) == key(name) and path.is_dir()]


def resize(image: np.ndarray, size: int | None) -> np.ndarray:
    """Stretches one uint8 image to a square, unless `size` is None."""
    if size is None or image.shape[:2] == (size, size):
        return image
    from PIL import Image

    picture = Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image)
    return np.asarray(picture.resize((size, size), Image.Resampling.BICUBIC)).reshape(
        size, size, -1
    )


def checked(
    x: np.ndarray, y: np.ndarray, classes: int, where: str
) -> tuple[np.ndarray, np.ndarray]:
    """A user's arrays as uint8 images with a channel axis, and int64 labels."""
    if x.ndim == 3:
        x = x[..., None]
    if x.ndim != 4 or x.shape[-1] not in (1, 3) or x.size == 0 or x.dtype.kind not in "uif":
        raise DataError(
            f"{where}: images must be numbers of the shape (rows, height, width) with 1 or 3 "
            f"channels last, but are {x.dtype} of the shape {x.shape}."
        )
    if x.dtype != np.uint8:
        low, high = x.min(), x.max()
        if not 0 <= low <= high <= 255:
            raise DataError(f"{where}: pixels must run from 0 to 255, not from {low} to {high}.")
        x = np.rint(x * 255 if x.dtype.kind == "f" and high <= 1 else x).astype(np.uint8)
    if y.shape not in ((len(x),), (len(x), 1)):
        raise DataError(f"{where}: there are {len(x):,} images, but labels of the shape {y.shape}.")
    if y.dtype.kind not in "uif" or not np.isin(y, np.arange(classes)).all():
        raise DataError(f"{where}: labels must be whole numbers from 0 to {classes - 1}.")
    return x, y.ravel().astype(np.int64)
