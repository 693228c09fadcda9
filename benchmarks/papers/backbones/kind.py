"""The kind `backbones`: its runs and its tables."""

import functools
import importlib.util
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from keras_shift.cli.execution import Job
from keras_shift.cli.hardware import Hardware
from keras_shift.cli.records import Record, Result, Run
from keras_shift.cli.report.blocks import Section, Table
from keras_shift.cli.statistics import mean_and_error

from .. import entry as base
from ..context import Context, MissingDataError


@dataclass(frozen=True, kw_only=True)
class Entry(base.Entry):
    """`datasets` are keys of `tasks.TASKS`."""

    methods: tuple[str, ...]
    epochs: int
    fine_tune: bool = False


def jobs(entry: Entry, dataset: str, context: Context) -> Iterator[Job]:
    from .methods import METHODS
    from .tasks import TASKS

    base.require_known([dataset], TASKS, "task")
    base.require_known(entry.methods, METHODS, "method")
    source = None if context.made_up else context.path(TASKS[dataset][0])
    if source and importlib.util.find_spec("keras_hub") is None:
        raise MissingDataError("The backbones need the extra `hub`.")
    settings = {"fine_tune": entry.fine_tune, "epochs": entry.epochs}
    name = dataset if source else f"made-up {dataset}"
    for seed in range(entry.seeds):
        for method in entry.methods:
            run = Run(
                entry.kind, name, str(source and source.stat().st_size), settings, method, {}, seed
            )
            yield Job(run, functools.partial(_perform, run, source))


def columns(record: Record) -> dict[str, Any]:
    return {}


def sections(records: Sequence[Record]) -> list[Section]:
    found = []
    for title, is_tuned in (("Frozen", False), ("Fine-tuned", True)):
        if own := [record for record in records if record.run.settings["fine_tune"] == is_tuned]:
            found.append(Section(title, [_table(own)]))
    return found


def _table(records: list[Record]) -> Table:
    datasets = list(dict.fromkeys(record.run.dataset for record in records))

    def cell(method: str, dataset: str) -> str:
        own = [r for r in records if (r.run.method, r.run.dataset) == (method, dataset)]
        return mean_and_error([100 * (r.result.score or 0) for r in own], 1) if own else ""

    methods = dict.fromkeys(record.run.method for record in records)
    rows = [[method, *(cell(method, dataset) for dataset in datasets)] for method in methods]
    seeds = len({record.run.seed for record in records})
    spread = f": the mean ± standard error of {seeds} seeds" if seeds > 1 else ", with one seed"
    caption = f"Test accuracy (%){spread}."
    return Table(["method", *datasets], rows, caption)


def _perform(run: Run, source: Path | None, hardware: Hardware) -> Result:
    from .methods import METHODS, Trial
    from .tasks import prepare

    task, is_tuned = prepare(run.dataset, source), run.settings["fine_tune"]
    task = task if is_tuned else task.frozen
    model = METHODS[run.method](Trial(task, is_tuned, run.settings["epochs"], run.seed))
    x, y = task.test
    return Result("accuracy", float(np.mean(model.predict(x, 128, verbose=0).argmax(1) == y)), {})
