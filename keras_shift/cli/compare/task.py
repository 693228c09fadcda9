"""From a dataset and a seed to what a method trains on, and what it is then tested on."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import keras_shift as ks

from .network_names import is_users
from .settings import Settings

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
        metric: A key of `METRICS`.
        test_ids: For each test row, a number that is the same for every seed that tests on it.
        target_unit: What a regression's target was divided by.
    """

    training: Training
    test: Rows
    test_fragments: np.ndarray | None
    names: list[str]
    classes: int
    metric: str
    test_ids: np.ndarray
    target_unit: float = 1.0

    def sizes(self) -> dict[str, Any]:
        """What each record says about the split."""
        return {
            "fragments": self.names,
            "training_rows": [len(x) for x, _ in self.training.fragments],
            "validation_rows": len(self.training.validation[0]),
            "test_rows": len(self.test[0]),
        }

    @functools.cached_property
    def test_rows_of(self) -> list[np.ndarray]:
        """For each fragment, the positions of its rows in the test set."""
        if self.test_fragments is None:
            return []
        return [np.flatnonzero(self.test_fragments == number) for number in range(len(self.names))]


@functools.lru_cache(maxsize=1)
def selection(
    dataset: "ks.data.Dataset", rows: int | None, test_rows: int | None = None, corruption: int = 0
) -> "ks.data.Dataset":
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
    corrupted, count = images.copy(), len(ks.data.CORRUPTIONS)
    for turn, name in enumerate(list(ks.data.CORRUPTIONS)[: len(images)]):
        corrupted[turn::count] = ks.data.corrupt(images[turn::count], name, severity)
    return corrupted


@functools.lru_cache(maxsize=1)  # the methods take their turns seed by seed
def prepare(dataset: "ks.data.Dataset", settings: Settings, seed: int) -> Task:
    """Cut, split and scale. Only training rows set the scales."""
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
        train = tuple(joined(train[:fold] + train[fold + 1 :]) for fold in range(len(train)))
        test = [joined(test)]
    if not all(sum(len(x) for x, _ in parts) for parts in (validation, test)):
        raise ValueError(
            f"its {len(fragments):,} fragments are too small to spare rows for validation and "
            "testing. Use fewer --fragments, or a --by column with fewer values."
        )
    code = _as_train_codes if settings.as_train and settings.scaling != "none" else _standardised
    training, (x, y), unit = code(dataset, settings, train, joined([*validation, *test]))
    held = sum(len(each.x) for each in validation)
    owners = np.repeat(np.arange(len(test)), [len(x) for x, _ in test])
    task = Task(
        Training(training, (x[:held], y[:held])),
        test=(x[held:], y[held:]),
        test_fragments=owners if len(test) == len(fragments) > 1 else None,
        names=[each.name for each in fragments],
        classes=len(dataset.class_names),
        metric=settings.metric or ("accuracy" if dataset.class_names else "r2"),
        test_ids=np.concatenate([each.rows for each in held_out])
        if settings.test_share
        else np.arange(len(owners)),
        target_unit=unit,
    )
    if task.metric in ("r2", "auc") and not np.ptp(task.test[1]):
        raise ValueError(
            f"the target has the same value in every test row, so {task.metric} is undefined."
        )
    return task


def _as_train_codes(
    dataset: "ks.data.Dataset", settings: Settings, train: Sequence[Rows], others: Rows
) -> tuple[list[Rows], Rows, float]:
    """The training fragments and the other rows as `train`'s model takes them, and their unit."""

    def site(rows: Rows) -> "ks.data.Dataset":
        absent: dict[str, Any] = dict.fromkeys(("groups", "x_test", "y_test", "x_unlabelled"))
        return dataclasses.replace(dataset, x=rows[0], y=rows[1], **absent)

    can_grow = dataset.x.ndim == 2 and not is_users(settings.network)
    start = site(joined(train) if settings.scaling == "all" else train[0])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ks.data.DataWarning)  # about a file that is never written
        coding, inputs, rest = ks.tabular.coded_in_turn(
            start, list(map(site, train)), site(others), can_grow
        )
    # Inputs that are always 0 give every seed one width, so that all share a compiled model.
    most = dataset.x.shape[1] + np.isnan(dataset.x).any(0).sum() if can_grow else 0

    def coded(x: np.ndarray, y: np.ndarray) -> Rows:
        x = np.pad(x, [(0, 0), (0, most - x.shape[1])]) if most > x.shape[1] else x
        return x, coding.scale_target(y)

    parts = [coded(x, y) for x, (_, y) in zip(inputs, train, strict=True)]
    return parts, coded(rest, others[1]), coding.target_scale


def _standardised(
    dataset: "ks.data.Dataset", settings: Settings, train: Sequence[Rows], others: Rows
) -> tuple[list[Rows], Rows, float]:
    """The same for the papers' experiments, which know every column beforehand."""
    yardstick = joined(train) if settings.scaling == "all" else train[0]
    scale_x: Transform = _as_read
    centre, unit = 0.0, 1.0
    if settings.scaling != "none":
        scale_x = _input_scaling(yardstick[0], dataset.is_image)
        centre, unit = (0.0, 1.0) if dataset.class_names else _centre_and_unit(yardstick[1])

    def scaled(x: np.ndarray, y: np.ndarray) -> Rows:
        if not dataset.class_names:
            y = ((y - centre) / unit).astype(np.float32).reshape(-1, 1)
        return scale_x(x), y

    return [scaled(*part) for part in train], scaled(*others), unit


def joined(parts: Sequence[Rows]) -> Rows:
    x, y = map(np.concatenate, zip(*parts, strict=True))
    return x, y


def _own_test_set(
    dataset: "ks.data.Dataset", fragments: Sequence["ks.data.Fragment"], split: str
) -> list[Rows]:
    """Where the fragments each change their images, so does an equal share of the test set."""
    x, y = np.asarray(dataset.x_test), np.asarray(dataset.y_test)
    if split not in ("rotated", "permuted"):
        return [(x, y)]
    shares = np.array_split(np.random.default_rng(0).permutation(len(x)), len(fragments))
    return [(each.transform(x[at]), y[at]) for each, at in zip(fragments, shares, strict=True)]


def _as_read(x: np.ndarray) -> np.ndarray:
    if np.isnan(x).any():
        raise ValueError("it has missing values, which only scaling fills. Change --scaling.")
    return x.astype(np.float32)


def _input_scaling(x: np.ndarray, is_image: bool) -> Transform:
    if is_image:
        mean = x.mean(axis=(0, 1, 2), dtype=float).astype(np.float32)
        deviation = np.float32(x.std(dtype=float) or 1)
        return lambda images: (images.astype(np.float32) - mean) / deviation
    scaler = ks.data.Scaler(exact=True).fit(x.reshape(-1, x.shape[-1]))
    return lambda rows: scaler.transform(rows.reshape(-1, x.shape[-1])).reshape(rows.shape)


def _centre_and_unit(y: np.ndarray) -> tuple[Any, Any]:
    mean = y.mean(dtype=float)
    return mean, y.std(dtype=float) if np.ptp(y) else max(abs(mean), 1)
