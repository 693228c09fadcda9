"""Eight tasks with different kinds of shift. Validation rows are 6% of each fragment."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import keras_shift as ks
from keras_shift.cli.compare.task import Rows, Task, Training, Transform, joined


def gas(dataset: "ks.data.Dataset", seed: int) -> Task:
    return _by_group(dataset, seed, lambda x: ks.data.Scaler(True, exact=True).fit(x).transform)


def office(dataset: "ks.data.Dataset", seed: int) -> Task:
    return _by_group(dataset, seed, lambda _: lambda x: np.sqrt(x / x.sum(axis=1, keepdims=True)))


def in_ten(split: str, dataset: "ks.data.Dataset", seed: int) -> Task:
    fragments = ks.data.fragment(dataset, split, 10, seed=seed)
    return _of_images(dataset, fragments, [each.transform for each in fragments], seed)


def classes(dataset: "ks.data.Dataset", seed: int) -> Task:
    pairs = dataclasses.replace(dataset, groups=np.asarray(dataset.y) // 2)
    parts = [fragment.split(test=0, seed=seed) for fragment in ks.data.fragment(pairs)]
    x, y = np.asarray(dataset.x_test), np.asarray(dataset.y_test)
    tests = [(x[y // 2 == pair], y[y // 2 == pair]) for pair in range(len(parts))]
    return _task(dataset, [each[0] for each in parts], [each[1] for each in parts], tests)


def cameras(dataset: "ks.data.Dataset", seed: int) -> Task:
    return _changed(dataset, seed, [lambda x: x, lambda x: 0.3 * x + 0.4, lambda x: 1 - x])


def cifar(dataset: "ks.data.Dataset", seed: int) -> Task:
    from scipy.ndimage import gaussian_filter

    rng = np.random.default_rng(seed)
    changes: list[Transform] = [
        lambda x: x,
        lambda x: 1 - x[..., ::-1],
        lambda x: np.rot90(x, axes=(1, 2)),
        lambda x: 0.5 * gaussian_filter(x, (0, 1, 1, 0)) + 0.25,
        lambda x: (np.roll(x, 1, axis=-1) + rng.normal(0, 0.1, x.shape)).clip(0, 1),
    ]
    return _changed(dataset, seed, changes)


def _by_group(
    dataset: "ks.data.Dataset", seed: int, scaling: Callable[[np.ndarray], Transform]
) -> Task:
    parts = [fragment.split(seed=seed) for fragment in ks.data.fragment(dataset)]
    scale = scaling(parts[0][0].x)
    return _task(dataset, *([(scale(x), y) for x, y in role] for role in zip(*parts, strict=True)))


def _changed(dataset: "ks.data.Dataset", seed: int, changes: Sequence[Transform]) -> Task:
    fragments = ks.data.fragment(dataset, "random", len(changes), seed=seed)
    return _of_images(dataset, fragments, changes, seed, changes)


def _of_images(
    dataset: "ks.data.Dataset",
    fragments: Sequence[Any],
    test_changes: Sequence[Transform],
    seed: int,
    changes: Sequence[Transform] = (),
) -> Task:
    """The dataset's own test images are dealt among the fragments' changes."""
    x, y, count = np.asarray(dataset.x_test), np.asarray(dataset.y_test), len(fragments)
    tests = [(change(x[i::count]), y[i::count]) for i, change in enumerate(test_changes)]
    parts = [fragment.split(test=0, seed=seed)[:2] for fragment in fragments]
    for i, change in enumerate(changes):
        parts[i] = [(change(images), labels) for images, labels in parts[i]]
    return _task(dataset, [each[0] for each in parts], [each[1] for each in parts], tests)


def _task(dataset: "ks.data.Dataset", *roles: Sequence[Rows]) -> Task:
    train, validation, test = (
        [(np.ascontiguousarray(x, np.float32), y) for x, y in role] for role in roles
    )
    owners = np.repeat(np.arange(len(test)), [len(x) for x, _ in test])
    return Task(
        Training(train, joined(validation)),
        test=joined(test),
        test_fragments=owners,
        names=[str(number) for number in range(1, len(train) + 1)],
        classes=len(dataset.class_names),
        metric="accuracy",
        test_ids=np.arange(len(owners)),
    )


@dataclass(frozen=True)
class Definition:
    """A task.

    Attributes:
        cut: Makes it from the dataset and a seed.
        source: An image dataset, or a file in the data folder that is read with `load`.
        rows: How many of the images each seed draws.
    """

    cut: Callable[["ks.data.Dataset", int], Task]
    source: str
    network: str
    epochs: int
    rows: int | None = None
    load: dict[str, str] = field(default_factory=dict)


TASKS = {
    "gas": Definition(
        gas, "gas_drift.csv.gz", "100-100", 20, load={"target": "gas", "by": "batch"}
    ),
    "permuted": Definition(functools.partial(in_ten, "permuted"), "fashion_mnist", "100-100", 3),
    "rotated": Definition(
        functools.partial(in_ten, "rotated"), "fashion_mnist", "lenet", 5, 20_000
    ),
    "classes": Definition(classes, "fashion_mnist", "100-100", 3, 20_000),
    "cameras": Definition(cameras, "fashion_mnist", "convnet", 5, 9_000),
    "cifar": Definition(cifar, "cifar10", "lenet", 6, 15_000),
    "office": Definition(office, "office_caltech.npz", "100", 20),
    "random": Definition(functools.partial(in_ten, "random"), "fashion_mnist", "lenet", 5, 20_000),
}


@functools.lru_cache(maxsize=1)  # the methods take their turns seed by seed
def prepare(name: str, dataset: "ks.data.Dataset", seed: int) -> Task:
    if dataset.is_image:
        kept = np.random.default_rng(seed).permutation(len(dataset.x))[: TASKS[name].rows]
        dataset = dataclasses.replace(
            dataset,
            x=dataset.x[kept] / np.float32(255),
            y=np.asarray(dataset.y)[kept],
            x_test=np.asarray(dataset.x_test) / np.float32(255),
        )
    return TASKS[name].cut(dataset, seed)
