"""A dataset's test images under each corruption."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import keras_shift as ks
from keras_shift.cli.datasets import Source
from keras_shift.cli.records import digest

from ..context import Context


class Images(NamedTuple):
    """Test images. For each row, `picture` is its place in the test set."""

    pixels: np.ndarray
    y: np.ndarray
    picture: np.ndarray
    severity: np.ndarray


@dataclass(frozen=True, eq=False)
class ShiftedImages:
    """Each corruption shows the same pictures: `rows` at one severity, the next `rows` at the next.

    Attributes:
        source: The clean dataset.
        severities: From 1 to 5.
        rows: The pictures at each severity. `None` takes the whole test set each time.
        official: The published versions by corruption and severity, or `None` to generate them.
    """

    source: Source
    severities: Sequence[int]
    rows: int | None
    official: dict[tuple[str, int], Source] | None = None

    @classmethod
    def published(
        cls, name: str, severities: Sequence[int], rows: int | None, context: Context
    ) -> "ShiftedImages":
        """From the dataset `name` and its published corrupted versions."""
        source = context.images(name)
        official = {
            (corruption, severity): context.images(f"{name}_c/{corruption}_{severity}")
            for corruption in ks.data.CORRUPTIONS
            for severity in severities
        }
        for version in official.values():
            if not np.array_equal(np.asarray(version.dataset.y), np.asarray(source.dataset.y_test)):
                raise ValueError(
                    f"{version.dataset.name} does not show the test images of {name} in their "
                    "order. Get both from their authors."
                )
        return cls(source, severities, rows, official)

    @property
    def checksum(self) -> str:
        if self.official is None:
            return self.source.checksum
        return digest([each.checksum for each in (self.source, *self.official.values())])

    @functools.cached_property
    def clean(self) -> Images:
        """Every picture that a corruption shows, once."""
        x, y = self._test_set
        pictures = np.unique(np.concatenate(self._pictures))
        return Images(x[pictures], y[pictures], pictures, np.zeros(len(pictures), int))

    @functools.cached_property
    def corrupted(self) -> dict[str, Images]:
        (x, y), blocks = self._test_set, list(zip(self.severities, self._pictures, strict=True))
        pictures = np.concatenate(self._pictures)
        severities = np.repeat(self.severities, len(self._pictures[0]))

        def version(name: str, severity: int, rows: np.ndarray) -> np.ndarray:
            if self.official is None:
                return ks.data.corrupt(x[rows], name, severity)
            return self.official[name, severity].dataset.x[rows]

        return {
            name: Images(
                np.concatenate([version(name, *block) for block in blocks]),
                y[pictures],
                pictures,
                severities,
            )
            for name in ks.data.CORRUPTIONS
        }

    @property
    def _test_set(self) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(self.source.dataset.x_test), np.asarray(self.source.dataset.y_test)

    @functools.cached_property
    def _pictures(self) -> list[np.ndarray]:
        """For each severity, its pictures. They are shuffled, as some test sets come sorted."""
        order = np.random.default_rng(0).permutation(len(self._test_set[1]))
        rows = min(self.rows or len(order), len(order))
        return [np.roll(order, -turn * rows)[:rows] for turn in range(len(self.severities))]
