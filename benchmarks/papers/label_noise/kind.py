"""The `label-noise` kind of experiment: its keys in a suite file, and its jobs."""

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from keras_shift.cli.errors import InputError
from keras_shift.cli.execution import Job
from keras_shift.cli.records import Record, Run

from .. import entry as base
from .methods import METHODS
from .sections import WEIGHT_SCORES, sections
from .task import Settings

if TYPE_CHECKING:
    from ..context import Context

__all__ = ["Entry", "columns", "jobs", "sections"]


@dataclass(frozen=True, kw_only=True)
class Entry(base.Entry, Settings):
    methods: tuple[str, ...] = tuple(METHODS)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check()
        base.require_known(self.methods, METHODS, "method")


def jobs(entry: Entry, dataset: str, context: "Context") -> Iterator[Job]:
    from .training import train

    source = context.images(dataset)
    data = source.dataset
    rows = min(len(data.x), entry.rows or len(data.x))
    if entry.clean_rows > rows:
        raise InputError(
            f"{data.name}: clean_rows is {entry.clean_rows:,}, but there are only {rows:,} rows."
        )
    settings = {field.name: getattr(entry, field.name) for field in dataclasses.fields(Settings)}
    settings["precision"] = context.precision
    for seed in range(entry.seeds):
        for name in entry.methods:
            options = METHODS[name].options
            yield Job(
                Run(entry.kind, data.name, source.checksum, settings, name, options, seed),
                functools.partial(train, data, entry, seed, context.precision, **options),
            )


def columns(record: Record) -> dict[str, Any]:
    settings, details = record.run.settings, record.result.details
    shown = {name: settings[name] for name in ("noise", "pattern", "epochs", "optimizer")}
    return shown | {name: details.get(name) for name in ("rows", *WEIGHT_SCORES)}
