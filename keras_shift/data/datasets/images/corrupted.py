"""MNIST-C, CIFAR-10-C and CIFAR-100-C: many corrupted versions of the same pictures.

A dataset never holds a picture twice, so no split of its rows can put one picture on both sides.
When a name covers several versions, the pictures are dealt out among them.
"""

import dataclasses
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ....text import listing
from ...errors import DataError
from ...tables.dataset import Dataset
from ..corruptions.catalog import CORRUPTIONS
from . import tfds
from .provider import Reader, Request, checked, numbered, subfolders

_SEVERITIES = (1, 2, 3, 4, 5)
_TFDS_SPELLINGS = {"glass_blur": "frosted_glass_blur", "elastic_transform": "elastic"}
_MNIST_CORRUPTIONS = (
    *("identity", "shot_noise", "impulse_noise", "glass_blur", "motion_blur", "shear", "scale"),
    *("rotate", "brightness", "translate", "stripe", "fog", "spatter", "dotted_line", "zigzag"),
    "canny_edges",
)


@dataclass(frozen=True)
class CorruptedCifar:
    """Variants are `CORRUPTION_SEVERITY`, `CORRUPTION` and `SEVERITY`."""

    title: str
    url: str
    class_names: tuple[str, ...]
    tfds_name: str | None = None

    def find(self, request: Request) -> Reader | None:
        versions = self._versions(request)
        homes = subfolders(request.folder, self.title)
        names = self.tfds_names(request)
        readers: list[tuple[str, Reader | None]] = []
        for index, (corruption, severity) in enumerate(versions):
            files = [file for home in homes if (file := home / f"{corruption}.npy").is_file()]
            read: Reader | None = None
            if files:
                read = partial(self._read_official, files[0], severity)
            elif names:
                read = tfds.find(names[index], request.folder, self.class_names)
            readers.append((corruption, read))
        return _combined(readers)

    def tfds_names(self, request: Request) -> list[str]:
        if self.tfds_name is None:
            return []
        return [
            f"{self.tfds_name}/{_TFDS_SPELLINGS.get(corruption, corruption)}_{severity}"
            for corruption, severity in self._versions(request)
        ]

    def by_hand(self, request: Request) -> str:
        example = request.folder / self.title / f"{self._versions(request)[0][0]}.npy"
        return f"download {self.url} and unpack it so that there are {example} and labels.npy"

    def _versions(self, request: Request) -> list[tuple[str, int]]:
        wanted = request.variant
        versions = [
            (corruption, severity)
            for corruption in CORRUPTIONS
            for severity in _SEVERITIES
            if any(
                wanted in ("", name, str(severity), f"{name}_{severity}")
                for name in (corruption, _TFDS_SPELLINGS.get(corruption))
            )
        ]
        if not versions:
            raise request.unknown_variant(
                f"Give a corruption, a severity (1 to 5) or both, as in '{request.name}/fog_5'. "
                f"The corruptions are {listing(CORRUPTIONS, len(CORRUPTIONS))}."
            )
        return versions

    def _read_official(self, file: Path, severity: int) -> Dataset:
        images, labels = _read_npy(file), _read_npy(file.with_name("labels.npy"))
        if images.ndim != 4 or len(images) % 5 or labels.shape[:1] != images.shape[:1]:
            raise DataError(
                f"{file} must hold five equal blocks of images, with a label for each in "
                f"labels.npy, but their shapes are {images.shape} and {labels.shape}."
            )
        block = slice((severity - 1) * len(images) // 5, severity * len(images) // 5)
        x, y = checked(np.array(images[block]), labels[block], len(self.class_names), str(file))
        return Dataset(self.title, x, y, class_names=self.class_names)


class CorruptedMnist:
    """The variants are the corruptions, each with a training and a test set."""

    class_names = numbered(10)

    def find(self, request: Request) -> Reader | None:
        homes = subfolders(request.folder, "mnist_c")
        readers: list[tuple[str, Reader | None]] = []
        for name in self.tfds_names(request):
            corruption = name.partition("/")[2]
            folders = [folder for home in homes if (folder := home / corruption).is_dir()]
            if folders:
                readers.append((corruption, partial(self._read_official, folders[0])))
            else:
                readers.append((corruption, tfds.find(name, request.folder, self.class_names)))
        return _combined(readers)

    def tfds_names(self, request: Request) -> list[str]:
        if request.variant and request.variant not in _MNIST_CORRUPTIONS:
            raise request.unknown_variant(f"It has {listing(_MNIST_CORRUPTIONS, 16)}.")
        wanted = [request.variant] if request.variant else _MNIST_CORRUPTIONS
        return [f"mnist_corrupted/{corruption}" for corruption in wanted]

    def by_hand(self, request: Request) -> str:
        example = request.folder / "mnist_c" / (request.variant or "fog") / "train_images.npy"
        return (
            "download https://zenodo.org/record/3239543/files/mnist_c.zip and unpack it so that "
            f"there is {example}"
        )

    def _read_official(self, folder: Path) -> Dataset:
        (x, y), (x_test, y_test) = (
            checked(
                np.array(_read_npy(folder / f"{split}_images.npy")),
                _read_npy(folder / f"{split}_labels.npy"),
                len(self.class_names),
                f"{folder}, {split} set",
            )
            for split in ("train", "test")
        )
        return Dataset("mnist_c", x, y, class_names=self.class_names, x_test=x_test, y_test=y_test)


def _read_npy(file: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(file, mode="r")
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot read {file} ({error}). Unpack the archive again.") from None


def _combined(readers: list[tuple[str, Reader | None]]) -> Reader | None:
    """One reader for the versions that were found, given with their corruptions' names."""
    found = [(corruption, read) for corruption, read in readers if read is not None]
    if not found:
        return None
    if len(readers) == 1:
        return found[0][1]
    notes = []
    if absent := dict.fromkeys(corruption for corruption, read in readers if read is None):
        notes.append(
            f"Only {len(found)} of its {len(readers)} versions are in the data folder. Some or all "
            f"of {listing(absent, 4)} are left out."
        )
    return lambda: dataclasses.replace(_deal(found), notes=tuple(notes))


def _deal(readers: list[tuple[str, Reader]]) -> Dataset:
    """Takes each picture from one of the versions, an equal number from each."""
    first = readers[0][1]()
    x, x_test = first.x, first.x_test
    hands = [
        np.random.default_rng(0).permutation(0 if images is None else len(images)) % len(readers)
        for images in (x, x_test)
    ]
    for index, (corruption, read) in enumerate(readers[1:], 1):
        other = read()
        if other.x.shape != x.shape or any(
            not np.array_equal(getattr(other, labels), getattr(first, labels))
            for labels in ("y", "y_test")
        ):
            raise DataError(
                f"{first.name}'s {corruption} and {readers[0][0]} do not hold the same pictures in "
                "the same order. Get all versions from one source."
            )
        for mine, theirs, hand in zip((x, x_test), (other.x, other.x_test), hands, strict=True):
            if mine is not None and theirs is not None:
                mine[hand == index] = theirs[hand == index]
    names = tuple(dict.fromkeys(corruption for corruption, _ in readers))
    if len(names) == 1:
        return first
    groups = np.array([names.index(corruption) for corruption, _ in readers])[hands[0]]
    return dataclasses.replace(first, groups=groups, group_names=names)
