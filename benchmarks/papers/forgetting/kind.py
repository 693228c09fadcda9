"""The runs of the tasks. Only the final network is tested."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from keras_shift.cli.compare.methods import METHODS, check_methods
from keras_shift.cli.compare.scoring import Tester
from keras_shift.cli.compare.settings import Recipe
from keras_shift.cli.datasets import Source
from keras_shift.cli.execution import Job
from keras_shift.cli.hardware import Hardware
from keras_shift.cli.records import Record, Result, Run

from .. import entry as base
from ..context import Context
from .sections import sections
from .tasks import TASKS, prepare

__all__ = ["Entry", "columns", "jobs", "sections"]

_BATCH_SIZE, _LEARNING_RATE = 64, 1e-3


@dataclass(frozen=True, kw_only=True)
class Entry(base.Entry):
    """`datasets` are keys of `TASKS`. `epochs` replaces each task's own."""

    methods: tuple[str, ...]
    epochs: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        base.require_positive(self, "epochs")
        check_methods(self.methods)
        base.require_known(self.datasets, TASKS, "task")


def jobs(entry: Entry, dataset: str, context: Context) -> Iterator[Job]:
    task = TASKS[dataset]
    source = context.dataset(task.source, **task.load)
    epochs = entry.epochs or task.epochs
    recipe = Recipe(task.network, False, epochs, _BATCH_SIZE, _LEARNING_RATE, context.precision)
    shown = ("network", "epochs", "batch_size", "learning_rate", "precision")
    settings = {"source": source.dataset.name, "rows": task.rows}
    settings |= {name: getattr(recipe, name) for name in shown}
    for seed in range(entry.seeds):
        for method in entry.methods:
            options = METHODS[method].options
            run = Run(entry.kind, dataset, source.checksum, settings, method, options, seed)
            yield Job(run, functools.partial(_perform, run, source, recipe))


def columns(record: Record) -> dict[str, Any]:
    return record.run.options


def _perform(run: Run, source: Source, recipe: Recipe, hardware: Hardware) -> Result:
    from keras_shift.cli.compare.learner import learner_for

    task = prepare(run.dataset, source.dataset, run.seed)
    learner = learner_for(task, recipe, hardware, run.seed)
    notes = list(METHODS[run.method].train(learner, task.training, **run.options))
    tester, outputs = Tester(task), learner.predict(task.test[0])
    details = {
        "by_fragment": [round(score, 4) for score in tester.by_fragment(outputs)],
        "notes": {name: [stage[name] for stage in notes] for name in notes[0]},
    }
    return Result(task.metric, tester.scores(outputs)[0], details)
