"""From a suite to the jobs of one machine."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from keras_shift.cli.errors import InputError
from keras_shift.cli.execution import Job
from keras_shift.cli.records import Record, Run
from keras_shift.cli.text import did_you_mean

from . import kinds
from .context import Context, MissingDataError
from .suites import Suite


@dataclass(frozen=True)
class Selection:
    """The part of a suite to run. `None` takes what the suite says."""

    datasets: list[str] | None = None
    methods: list[str] | None = None
    seeds: int | None = None
    shard: tuple[int, int] = (1, 1)


@dataclass(frozen=True)
class Plan:
    """The jobs, and a "not run" record for each dataset that is missing."""

    jobs: list[Job]
    missing: list[Record]


def plan(suite: Suite, context: Context, selection: Selection) -> Plan:
    """Read the suite's data, and list its jobs. Nothing is trained."""
    pairs = [(entry, dataset) for entry in suite.entries for dataset in entry.datasets]
    _check_names("dataset", selection.datasets, [dataset for _, dataset in pairs])
    jobs: dict[str, Job] = {}
    missing: dict[str, Record] = {}
    methods = []
    for position, (entry, dataset) in enumerate(pairs):
        if selection.datasets and dataset not in selection.datasets:
            continue
        entry = dataclasses.replace(entry, seeds=selection.seeds or entry.seeds)
        try:
            found = list(kinds.module(entry.kind).jobs(entry, dataset, context))
        except MissingDataError as error:
            run = Run(entry.kind, dataset, "", {}, "", {}, 0)
            missing[run.id] = Record(run, "not run", error=str(error))
            continue
        methods += [job.run.method for job in found]
        for job in _share(found, position, *selection.shard):
            if not selection.methods or job.run.method in selection.methods:
                jobs.setdefault(job.run.id, job)
    if methods:
        _check_names("method", selection.methods, methods)
    return Plan(list(jobs.values()), list(missing.values()))


def _share(jobs: list[Job], position: int, shard: int, shards: int) -> Iterator[Job]:
    """Deal each dataset's jobs out in turn, so data that one machine lacks moves no other job."""
    turns: dict[str, int] = {}
    for job in jobs:
        turn = turns.setdefault(job.group or job.run.id, len(turns))
        if (position + turn) % shards == shard - 1:
            yield job


def _check_names(noun: str, asked: list[str] | None, known: list[str]) -> None:
    for name in asked or ():
        if name not in known:
            raise InputError(
                f"This suite has no {noun} {name!r}.{did_you_mean(name, known)} "
                f"It has {', '.join(dict.fromkeys(known))}."
            )
