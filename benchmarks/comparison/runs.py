"""The runs of a comparison: planning them, doing one, and what its record holds.

A record's `details` are:

- `fragments`, `training_rows`: each fragment's name and size; `validation_rows`, `test_rows`.
- `curve`: the score on the common test set after each stage of training.
- `matrix`: for each stage, the score on each fragment's test rows. Only the kind `fragments`
  draws it, so only that kind stores it.
- `notes`: what the method chose or measured at each stage.
- `adapted`: with batch normalization, the final score when each fragment's test rows are
  normalized by their own statistics.
- `beside`: the `score`, `curve`, `matrix` and `notes` of the method trained beside this one.
"""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..datasets import Source
from ..errors import users_input
from ..execution import Job
from ..hardware import Hardware
from ..records import Record, Result, Run
from .methods import METHODS
from .settings import MOST_FRAGMENTS, Settings, hidden_widths
from .task import Task, prepare

if TYPE_CHECKING:
    from .learner import Learner


class Variant(NamedTuple):
    """A method's name, and the options to run it with."""

    method: str
    options: dict[str, Any]


def as_defined(methods: Iterable[str]) -> list[Variant]:
    return [Variant(name, METHODS[name].options) for name in methods]


def jobs(
    kind: str, source: Source, settings: Sequence[Settings], variants: Sequence[Variant], seeds: int
) -> Iterator[Job]:
    """The jobs, seed by seed. Raises `InputError` for settings under which none could succeed."""
    name = source.dataset.name
    with users_input(name):
        for each in settings:
            _check(source, each)
    for seed in range(seeds):
        for each in settings:
            for variant in variants:
                run = Run(kind, name, source.checksum, dataclasses.asdict(each), *variant, seed)
                yield Job(run, functools.partial(_perform, run, source, each))


def columns(record: Record) -> dict[str, Any]:
    details = record.result.details
    scores = {name: outcome["score"] for name, outcome in details.get("beside", {}).items()}
    scores |= {"adapted": details["adapted"]} if "adapted" in details else {}
    return {f"score_{name}": score for name, score in scores.items()} | record.run.options


def _check(source: Source, settings: Settings) -> None:
    dataset = source.dataset
    if dataset.y is None:
        raise ValueError("the file does not say which column to predict. Name it with --target.")
    if dataset.y.size != len(dataset.y):
        raise ValueError(f"compare needs one label per row, but y has shape {dataset.y.shape}.")
    if len(np.unique(dataset.y)) < 2:
        raise ValueError("every row has the same label. Is --target the right column?")
    if (
        not (2 if settings.split in ("column", "folds") else 1)
        <= settings.fragments
        <= MOST_FRAGMENTS
    ):
        flag = "--by" if settings.split == "column" else "--fragments"
        raise ValueError(
            f"compare needs 2 to {MOST_FRAGMENTS} fragments, and there would be "
            f"{settings.fragments:,}. Change {flag}."
        )
    if dataset.is_image and not np.isfinite(dataset.x).all():
        raise ValueError("some pixels are NaN or infinite.")
    if settings.corruption and not dataset.is_image:
        raise ValueError("corruption is for images.")
    if settings.batch_normalization and settings.network == "linear":
        raise ValueError("a linear network has no hidden layer for batch_normalization.")
    if hidden_widths(settings.network) is None:
        if not dataset.is_image:
            raise ValueError(
                f"{settings.network} is for images. Give --network hidden widths, such as 100-100."
            )
        from .learner import build_network

        build_network(settings.recipe, dataset.x.shape[1:], len(dataset.class_names))
    prepare(dataset, settings, 0)


def _perform(run: Run, source: Source, settings: Settings, hardware: Hardware) -> Result:
    from .learner import shared_learner

    task = prepare(source.dataset, settings, run.seed)
    learner = shared_learner(task.test[0].shape[1:], task.classes, settings.recipe, hardware)
    learner.seed = run.seed
    details = {
        "fragments": task.names,
        "training_rows": [len(x) for x, _ in task.training.fragments],
        "validation_rows": len(task.training.validation[0]),
        "test_rows": len(task.test[0]),
        **_train_and_test(Variant(run.method, run.options), learner, task),
    }
    if beside := METHODS[run.method].beside:
        details["beside"] = {beside: _train_and_test(as_defined([beside])[0], learner, task)}
    if run.kind != "fragments":
        for outcome in (details, *details.get("beside", {}).values()):
            del outcome["matrix"]
    return Result(task.metric, details.pop("score"), details)


def _train_and_test(variant: Variant, learner: "Learner", task: Task) -> dict[str, Any]:
    method = METHODS[variant.method]
    curve, matrix = [], []
    notes: dict[str, list[float]] = {}
    for stage in method.train(learner, task.training, **variant.options):
        overall, by_fragment = task.score(learner.predict(task.test[0]))
        curve.append(overall)
        matrix.append(by_fragment)
        for name, value in stage.items():
            notes.setdefault(name, []).append(float(f"{value:.4g}"))
    outcome = {
        "score": float(np.mean(curve) if method.averaged else curve[-1]),
        "curve": np.round(curve, 5),
        "matrix": np.round(matrix, 4),
        "notes": notes,
    }
    if (
        learner.recipe.batch_normalization
        and task.test_fragments is not None
        and not method.averaged
    ):
        predictions = learner.predict_by_group(task.test[0], task.test_fragments)
        outcome["adapted"] = task.score(predictions)[0]
    return outcome
