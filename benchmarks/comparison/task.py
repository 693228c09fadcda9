"""From a dataset and a seed to what a method trains on, and what it is then tested on."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .settings import Settings

if TYPE_CHECKING:
    from keras_shift.data import Dataset, Fragment

Rows = tuple[np.ndarray, np.ndarray]
Transform = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Training:
    """All that a method may see. `validation` is drawn from every fragment."""

    fragments: list[Rows]
    validation: Rows


@dataclass(frozen=True)
class Task:
    """One seed's split of a dataset, scaled.

    Attributes:
        training: The part for the methods.
        test: The common test set.
        test_fragments: For each test row, the fragment that it belongs to. `None` where the
            dataset's own test set is not divided between them.
        names: The fragments' names.
        classes: Their number, or 0 for regression.
    """

    training: Training
    test: Rows
    test_fragments: np.ndarray | None
    names: list[str]
    classes: int

    @property
    def metric(self) -> str:
        return "accuracy" if self.classes else "r2"

    def score(self, predictions: np.ndarray) -> tuple[float, list[float]]:
        """The score on the whole test set, and on each fragment's part of it.

        R² is against the whole test set's variance in both, so the parts average to the whole.
        """
        if not np.isfinite(predictions).all():
            raise FloatingPointError("training diverged: the predictions are not finite")
        y = self.test[1]
        if self.classes:
            each = (predictions.argmax(axis=-1) == y).astype(float)
        else:
            each = 1 - np.square(predictions - y, dtype=float)[:, 0] / y.var(dtype=float)
        if self.test_fragments is None:
            return each.mean(), []
        parts = (each[self.test_fragments == number] for number in range(len(self.names)))
        return each.mean(), [part.mean() if len(part) else np.nan for part in parts]


@functools.lru_cache(maxsize=1)
def selection(
    dataset: "Dataset", rows: int | None, test_rows: int | None = None, corruption: int = 0
) -> "Dataset":
    """The rows that the settings keep, corrupted if they say so. It is the same for every seed."""
    changed: dict[str, Any] = {}
    for most, names in ((rows, ("x", "y", "groups")), (test_rows, ("x_test", "y_test"))):
        arrays = {name: array for name in names if (array := getattr(dataset, name)) is not None}
        if most is not None and arrays:
            kept = np.sort(np.random.default_rng(0).permutation(len(arrays[names[0]]))[:most])
            arrays = {name: array[kept] for name, array in arrays.items()}
        if corruption and arrays:
            arrays[names[0]] = _corrupted(arrays[names[0]], corruption)
        changed |= arrays
    return dataclasses.replace(dataset, **changed)


def _corrupted(images: np.ndarray, severity: int) -> np.ndarray:
    import keras_shift as ks

    corrupted, count = images.copy(), len(ks.data.CORRUPTIONS)
    for turn, name in enumerate(list(ks.data.CORRUPTIONS)[: len(images)]):
        corrupted[turn::count] = ks.data.corrupt(images[turn::count], name, severity)
    return corrupted


@functools.lru_cache(maxsize=1)  # the methods take their turns seed by seed
def prepare(dataset: "Dataset", settings: Settings, seed: int) -> Task:
    """Cut, split and scale. Only the first fragment's training rows set the scales."""
    import keras_shift as ks

    dataset = selection(dataset, settings.rows, settings.test_rows, settings.corruption)
    is_folded = settings.split == "folds"
    split = "random" if is_folded else settings.split
    fragments = ks.data.fragment(dataset, split, settings.fragments, seed=seed)
    seeds = np.random.SeedSequence(seed).generate_state(len(fragments))
    shares = settings.validation_share, settings.test_share
    splits = (each.split(*shares, int(own)) for each, own in zip(fragments, seeds, strict=True))
    train, validation, held_out = zip(*splits, strict=True)
    test = held_out if settings.test_share else _own_test_set(dataset, fragments, settings.split)
    if is_folded:
        train = tuple(_joined(train[:fold] + train[fold + 1 :]) for fold in range(len(train)))
        test = [_joined(test)]
    if not all(sum(len(x) for x, _ in parts) for parts in (validation, test)):
        raise ValueError(
            f"its {len(fragments):,} fragments are too small to spare rows for validation and "
            "testing. Use fewer --fragments, or a --by column with fewer values."
        )
    scale_x = _input_scaling(train[0][0], dataset.is_image)
    scale_y = np.asarray if dataset.class_names else _target_scaling(train[0][1])

    def scaled(parts: Sequence[Rows]) -> Rows:
        x, y = _joined(parts)
        return scale_x(x), scale_y(y)

    owners = np.repeat(np.arange(len(test)), [len(x) for x, _ in test])
    task = Task(
        Training([scaled([part]) for part in train], scaled(validation)),
        test=scaled(test),
        test_fragments=owners if len(test) == len(fragments) > 1 else None,
        names=[each.name for each in fragments],
        classes=len(dataset.class_names),
    )
    if not task.classes and not np.ptp(task.test[1]):
        raise ValueError("the target has the same value in every test row, so R² is undefined.")
    return task


def _joined(parts: Sequence[Rows]) -> Rows:
    x, y = map(np.concatenate, zip(*parts, strict=True))
    return x, y


def _own_test_set(dataset: "Dataset", fragments: Sequence["Fragment"], split: str) -> list[Rows]:
    """Where the fragments each change their images, so does an equal share of the test set."""
    x, y = np.asarray(dataset.x_test), np.asarray(dataset.y_test)
    if split not in ("rotated", "permuted"):
        return [(x, y)]
    shares = np.array_split(np.random.default_rng(0).permutation(len(x)), len(fragments))
    return [(each.transform(x[at]), y[at]) for each, at in zip(fragments, shares, strict=True)]


def _input_scaling(x: np.ndarray, is_image: bool) -> Transform:
    import keras_shift as ks

    if is_image:
        mean = x.mean(axis=(0, 1, 2), dtype=float).astype(np.float32)
        deviation = np.float32(x.std(dtype=float) or 1)
        return lambda images: (images.astype(np.float32) - mean) / deviation
    scaler = ks.data.Scaler().fit(x.reshape(-1, x.shape[-1]))
    return lambda rows: scaler.transform(rows.reshape(-1, x.shape[-1])).reshape(rows.shape)


def _target_scaling(y: np.ndarray) -> Transform:
    mean = y.mean(dtype=float)
    deviation = y.std(dtype=float) if np.ptp(y) else max(abs(mean), 1)
    return lambda values: ((values - mean) / deviation).astype(np.float32).reshape(-1, 1)
