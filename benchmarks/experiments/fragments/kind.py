"""The runs of a comparison: planning them, doing one, and what its record holds.

A record's `details` are:

- `fragments`, `training_rows`: each fragment's name and size; `validation_rows`, `test_rows`.
- `curve`: the score on the common test set after each stage of training.
- `matrix`: for each stage, the score on each fragment's test rows.
- `notes`: what the method chose or measured at each stage.
- `beside`: the `score`, `curve`, `matrix` and `notes` of the method trained beside this one.
"""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...datasets import Source
from ...errors import users_input
from ...execution import Job
from ...hardware import Hardware
from ...records import Record, Result, Run
from .methods import METHODS, Method
from .sections import sections
from .settings import MOST_FRAGMENTS, Settings, hidden_widths
from .task import Task, prepare

if TYPE_CHECKING:
    from .learner import Learner

__all__ = ["columns", "jobs", "sections"]


def jobs(
    source: Source, settings: Settings, methods: Sequence[str], seeds: Iterable[int]
) -> Iterator[Job]:
    """One job for each seed and method. Raises `InputError` if none of them could succeed."""
    dataset, shared = source.dataset, dataclasses.asdict(settings)
    with users_input(dataset.name):
        _check(source, settings)
    for seed in seeds:
        for name in methods:
            method = METHODS[name]
            run = Run(
                "fragments", dataset.name, source.checksum, shared, name, method.options, seed
            )
            yield Job(run, functools.partial(_perform, source, settings, method, seed))


def columns(record: Record) -> dict[str, Any]:
    beside = record.result.details.get("beside", {})
    return {f"score_{name}": outcome["score"] for name, outcome in beside.items()}


def _check(source: Source, settings: Settings) -> None:
    dataset = source.dataset
    if dataset.y is None:
        raise ValueError("the file does not say which column to predict. Name it with --target.")
    if dataset.y.size != len(dataset.y):
        raise ValueError(f"compare needs one label per row, but y has shape {dataset.y.shape}.")
    if len(np.unique(dataset.y)) < 2:
        raise ValueError("every row has the same label. Is --target the right column?")
    if not 2 <= settings.fragments <= MOST_FRAGMENTS:
        flag = "--by" if settings.split == "column" else "--fragments"
        raise ValueError(
            f"compare needs 2 to {MOST_FRAGMENTS} fragments, and there would be "
            f"{settings.fragments:,}. Change {flag}."
        )
    if dataset.is_image and not np.isfinite(dataset.x).all():
        raise ValueError("some pixels are NaN or infinite.")
    if hidden_widths(settings.network) is None:
        if not dataset.is_image:
            raise ValueError(
                f"{settings.network} is for images. Give --network hidden widths, such as 100-100."
            )
        from .learner import build_network

        build_network(settings.network, dataset.x.shape[1:], len(dataset.class_names))
    prepare(dataset, settings, 0)


def _perform(
    source: Source, settings: Settings, method: Method, seed: int, hardware: Hardware
) -> Result:
    from .learner import shared_learner

    task = prepare(source.dataset, settings, seed)
    learner = shared_learner(task.test[0].shape[1:], task.classes, settings, hardware)
    learner.seed = seed
    details = {
        "fragments": task.names,
        "training_rows": [len(x) for x, _ in task.training.fragments],
        "validation_rows": len(task.training.validation[0]),
        "test_rows": len(task.test[0]),
        **_train_and_test(method, learner, task),
    }
    if method.beside:
        details["beside"] = {method.beside: _train_and_test(METHODS[method.beside], learner, task)}
    return Result(task.metric, details.pop("score"), details)


def _train_and_test(method: Method, learner: "Learner", task: Task) -> dict[str, Any]:
    curve, matrix = [], []
    notes: dict[str, list[float]] = {}
    for stage in method.train(learner, task.training, **method.options):
        overall, by_fragment = task.score(learner.predict(task.test[0]))
        curve.append(overall)
        matrix.append(by_fragment)
        for name, value in stage.items():
            notes.setdefault(name, []).append(value)
    return {
        "score": float(np.mean(curve) if method.averaged else curve[-1]),
        "curve": np.round(curve, 5),
        "matrix": np.round(matrix, 4),
        "notes": notes,
    }
