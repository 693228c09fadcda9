"""A dataset as the runner holds it: with the checksum that ties results to it."""

import hashlib
import json
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import keras_shift as ks

from . import terminal
from .errors import users_input

_SMALLEST_PHOTOGRAPH = 32  # pixels a side


@dataclass(frozen=True)
class Source:
    """A loaded dataset.

    Attributes:
        dataset: What `ks.data.load` returned.
        checksum: A digest of the values read, so it covers the flags that guided the reading.
        embedded: Whether it is one of the KEEL sets in the package.
    """

    dataset: "ks.data.Dataset"
    checksum: str
    embedded: bool = False

    @classmethod
    def load(cls, name: str, **options: Any) -> "Source":
        """Call `ks.data.load`, and tell the user what the reader decided."""
        with users_input(), warnings.catch_warnings():
            warnings.simplefilter("ignore", ks.data.DataWarning)
            dataset = ks.data.load(name, **options)
        for note in dataset.notes:
            terminal.note(f"{dataset.name}: {note}")
        embedded = name.strip().lower() in ks.data.keel_names() and not Path(name).is_file()
        return cls.of(dataset, embedded=embedded)

    @classmethod
    def of(cls, dataset: "ks.data.Dataset", *, embedded: bool = False) -> "Source":
        arrays = (dataset.x, dataset.y, dataset.groups, dataset.x_test, dataset.y_test)
        shapes = [None if each is None else (each.shape, each.dtype.str) for each in arrays]
        names = (dataset.feature_names, dataset.class_names, dataset.group_names)
        digest = hashlib.sha256(json.dumps([shapes, names]).encode())
        for array in arrays:
            if array is not None:
                digest.update(np.ascontiguousarray(array).data)
        return cls(dataset, digest.hexdigest()[:16], embedded)


def suggest_backbone(dataset: "ks.data.Dataset") -> None:
    """One line for pictures that are large enough to be photographs."""
    if dataset.is_image and min(dataset.x.shape[1:3]) >= _SMALLEST_PHOTOGRAPH:
        terminal.note(
            "For photographs, a pretrained network is usually far more accurate than this small "
            "one: give --backbone hf://timm/resnet18.a1_in1k."
        )
