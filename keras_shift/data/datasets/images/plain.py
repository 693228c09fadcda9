"""Datasets that tensorflow-datasets has as they are, and Permuted-MNIST, made from one of them."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from ...tables.dataset import Dataset
from ..geometry import permute
from . import npz, tfds
from .provider import Reader, Request


@dataclass(frozen=True)
class Plain:
    """A dataset of tensorflow-datasets. `size` is the default side for pictures that vary."""

    tfds_name: str
    class_names: tuple[str, ...]
    size: int | None = None

    def find(self, request: Request) -> Reader | None:
        if request.variant:
            raise request.unknown_variant("It has none.")
        size = request.size or self.size
        return tfds.find(self.tfds_name, request.folder, self.class_names, size)

    def tfds_names(self, request: Request) -> list[str]:
        return [self.tfds_name]

    def by_hand(self, request: Request) -> str:
        return npz.advice(request, request.name)


@dataclass(frozen=True)
class Permuted:
    """The dataset `base_name` with all its images in one pixel order, whose seed is the variant."""

    base_name: str
    base: Plain

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.base.class_names

    def find(self, request: Request) -> Reader | None:
        if request.variant and not request.variant.isdecimal():
            raise request.unknown_variant(f"Give the pixel order's seed, as in '{request.name}/3'.")
        base = Request(self.base_name, "", request.folder)
        read = npz.find(base, self.class_names) or self.base.find(base)
        if read is None:
            return None
        return lambda: _permuted(read(), int(request.variant or 0))

    def tfds_names(self, request: Request) -> list[str]:
        return [self.base.tfds_name]

    def by_hand(self, request: Request) -> str:
        return npz.advice(request, self.base_name).replace("save it", f"save {self.base_name}", 1)


def _permuted(dataset: Dataset, seed: int) -> Dataset:
    order = np.random.default_rng(seed).permutation(dataset.x.shape[1] * dataset.x.shape[2])
    x_test = None if dataset.x_test is None else permute(dataset.x_test, order)
    return dataclasses.replace(dataset, x=permute(dataset.x, order), x_test=x_test)
