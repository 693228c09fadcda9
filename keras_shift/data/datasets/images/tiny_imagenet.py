"""Tiny ImageNet in its own layout. Its labelled validation images are our test set."""

from pathlib import Path

import numpy as np

from ....text import quote
from ...errors import DataError
from ...tables.dataset import Dataset
from .provider import Reader, Request, numbered, resize, subfolders

_FOLDER = "tiny-imagenet-200"
_SIDE = 64
_REMEDY = "Unpack the archive again."


class TinyImageNet:
    """Classes are numbered in the order of `wnids.txt`."""

    class_names = numbered(200)

    def find(self, request: Request) -> Reader | None:
        if request.variant:
            raise request.unknown_variant("It has none.")
        homes = [home for home in subfolders(request.folder, _FOLDER) if (home / "train").is_dir()]
        return (lambda: _read(homes[0], request.size or _SIDE)) if homes else None

    def tfds_names(self, request: Request) -> list[str]:
        return []

    def by_hand(self, request: Request) -> str:
        return (
            f"download https://cs231n.stanford.edu/{_FOLDER}.zip and unpack it so that there is "
            f"{request.folder / _FOLDER / 'wnids.txt'}"
        )


def _read(home: Path, size: int) -> Dataset:
    wnids = tuple(fields[0] for fields in _rows(home / "wnids.txt"))
    train = []
    for label, wnid in enumerate(wnids):
        folder = home / "train" / wnid / "images"
        files = sorted(folder.glob("[!.]*.[jJ][pP][eE][gG]"))
        if not files:
            raise DataError(f"{folder} has no JPEG file. {_REMEDY}")
        train += [(file, label) for file in files]

    test = []
    annotations = home / "val" / "val_annotations.txt"
    for fields in _rows(annotations):
        if len(fields) < 2 or fields[1] not in wnids:
            raise DataError(
                f"{annotations} gives {quote(fields[0])} no class from wnids.txt. {_REMEDY}"
            )
        test.append((home / "val" / "images" / Path(fields[0]).name, wnids.index(fields[1])))

    (x, y), (x_test, y_test) = _decode(train, size), _decode(test, size)
    return Dataset("tiny_imagenet", x, y, class_names=wnids, x_test=x_test, y_test=y_test)


def _rows(path: Path) -> list[list[str]]:
    try:
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. {_REMEDY}") from None
    rows = [line.split() for line in lines if line.strip()]
    if not rows:
        raise DataError(f"{path} is empty. {_REMEDY}")
    return rows


def _decode(examples: list[tuple[Path, int]], size: int) -> tuple[np.ndarray, np.ndarray]:
    from PIL import Image

    x = np.empty((len(examples), size, size, 3), np.uint8)
    for row, (file, _) in enumerate(examples):
        try:
            with Image.open(file) as image:
                x[row] = resize(np.asarray(image.convert("RGB")), size)
        except OSError as error:
            raise DataError(f"Cannot read {file} ({error}). {_REMEDY}") from None
    return x, np.array([label for _, label in examples], np.int64)
