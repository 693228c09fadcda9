"""The runs of a comparison: planning them, doing one, and what its record holds.

A record's `details` are:

- `fragments`, `training_rows`: each fragment's name and size; `validation_rows`, `test_rows`.
- The method's outcome, as `scoring` describes it. Only the kind `fragments` shows its `matrix` and
  `left_out`, so only that kind stores them.
- `beside`: the outcome of the method trained beside this one.
"""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..datasets import Source
from ..errors import users_input
from ..execution import Job
from ..hardware import Hardware
from ..records import Result, Run
from .methods import METHODS, merged
from .metrics import METRICS
from .network_names import hidden_widths
from .scoring import train_and_test
from .settings import MOST_FRAGMENTS, Settings
from .task import prepare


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
                run = Run(kind, name, source.checksum, each.stored(), *variant, seed)
                yield Job(
                    run,
                    functools.partial(_perform, run, source, each),
                    is_portable=each.is_dense_on(source),
                )


def grouped_by_method(job: Job) -> Job:
    """A method's seeds share what the first compiled, but a merge compiles anew each time."""
    name = job.run.method
    return job if METHODS[name].train is merged else dataclasses.replace(job, group=name)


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
    if settings.metric and METRICS[settings.metric].for_classes != bool(dataset.class_names):
        fitting = [
            name for name, m in METRICS.items() if m.for_classes == bool(dataset.class_names)
        ]
        raise ValueError(
            f"--metric {settings.metric} is not for {dataset.task}. Choose one of "
            f"{', '.join(fitting)}, or another --task."
        )
    if dataset.is_image and not np.isfinite(dataset.x).all():
        raise ValueError("some pixels are NaN or infinite.")
    if settings.corruption and not dataset.is_image:
        raise ValueError("corruption is for images.")
    if settings.batch_normalization and settings.network == "linear":
        raise ValueError("a linear network has no hidden layer for batch_normalization.")
    task = prepare(dataset, settings, 0)
    if hidden_widths(settings.network) is None:
        from .learner import build_network

        build_network(settings.recipe, task.test[0].shape[1:], task.classes)


def _perform(run: Run, source: Source, settings: Settings, hardware: Hardware) -> Result:
    from .learner import learner_for

    task = prepare(source.dataset, settings, run.seed)
    learner = learner_for(task, settings.recipe, hardware, run.seed)
    details = task.sizes() | train_and_test(METHODS[run.method], run.options, learner, task)
    if beside := METHODS[run.method].beside:
        details["beside"] = {
            beside: train_and_test(METHODS[beside], METHODS[beside].options, learner, task)
        }
    if run.kind != "fragments":
        for outcome in (details, *details.get("beside", {}).values()):
            del outcome["matrix"], outcome["left_out"]
    return Result(task.metric, details.pop("score"), details)
