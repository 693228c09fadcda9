"""Doing the runs that a folder lacks, and recording each as it ends."""

import contextlib
import functools
import importlib.metadata
import itertools
import platform
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from . import terminal
from .errors import NeedsNewProcessError
from .folder import Folder
from .forked import forked_map
from .hardware import Hardware
from .records import Record, Result, Run, Status
from .text import counted

# XLA never frees what it has compiled for the CPU: about 100 mappings and 10 MB for each loop.
# Linux ends a process at 65,530 mappings, which 30 datasets with ten methods would reach.
_MOST_MAPPINGS = 20_000


@dataclass(frozen=True)
class Job:
    """A run, and the function that does it.

    Attributes:
        group: Jobs of one dataset that name the same group stay on one shard and in one process,
            as they should if they share a trained or compiled model.
    """

    run: Run
    perform: Callable[[Hardware], Result]
    group: str = ""


Attempt = Callable[[Job], Record | None]
Attempts = Generator[Record | None, None, None]


def execute(jobs: Sequence[Job], folder: Folder, hardware: Hardware, processes: int = 1) -> int:
    """Do the jobs that `folder` does not hold yet, and return how many failed.

    Every worker of a cluster calls this with the same jobs. Only the chief touches the folder.
    Several `processes` are forked from this one: `forked` says when that is possible.
    """

    def is_done(job: Job) -> bool:
        return hardware.chiefs_answer(lambda: folder.holds(job.run))

    def attempt(job: Job) -> Record | None:
        return None if is_done(job) else _attempt(job, hardware)  # another command may have done it

    pending = [job for job in jobs if not is_done(job)]
    if hardware.is_chief and len(pending) < len(jobs):
        terminal.note(
            f"{folder.path} already holds {len(jobs) - len(pending):,} of "
            f"{counted(len(jobs), 'run')}."
        )
    if processes > 1:
        attempts = _side_by_side(attempt, pending, hardware, processes)
    else:
        attempts = _in_turn(attempt, pending, hardware)
    labels = [job.run.dataset if processes > 1 else str(job.run) for job in pending]
    failures = 0
    with contextlib.closing(attempts):
        for _ in terminal.progress(labels, str, show=hardware.is_chief):
            if (record := next(attempts)) is None:
                continue
            if hardware.is_chief:
                folder.append([record])
            if record.status == "failed":
                failures += 1
                terminal.warn(f"{record.run} failed: {record.error}")
    return failures


def _in_turn(attempt: Attempt, jobs: Sequence[Job], hardware: Hardware) -> Attempts:
    mappings, last = _mappings(), None
    for job in jobs:
        is_next_dataset = last and last.dataset != job.run.dataset
        if is_next_dataset and hardware.is_one_cpu and _mappings() - mappings > _MOST_MAPPINGS:
            raise NeedsNewProcessError
        yield (record := attempt(job))
        if record and record.status == "ok":
            last = job.run


def _side_by_side(
    attempt: Attempt, jobs: Sequence[Job], hardware: Hardware, processes: int
) -> Attempts:
    """Each dataset has new processes, which frees what XLA compiled for the last."""
    parts = (list(part) for _, part in itertools.groupby(jobs, lambda job: job.run.dataset))
    for part in parts:
        undone = yield from forked_map(attempt, part, lambda j: j.group or j.run.id, processes)
        if undone:
            terminal.warn(
                "a process ended early, so the remaining runs are done one at a time. If memory "
                "ran out, lower --processes."
            )
            yield from _in_turn(attempt, list(itertools.chain(undone, *parts)), hardware)


def _mappings() -> int:
    """How many regions of memory this process has mapped; 0 where that is not known."""
    try:
        return Path("/proc/self/maps").read_bytes().count(b"\n")
    except OSError:
        return 0


def _attempt(job: Job, hardware: Hardware) -> Record:
    start = time.perf_counter()
    status: Status
    try:
        status, result, error = "ok", job.perform(hardware), ""
    except Exception as failure:  # one run's failure, whatever it is, must not cost the others
        status, result, error = "failed", Result(), f"{type(failure).__name__}: {failure}".strip()
    return finished(job.run, status, result, error, hardware, start)


def finished(
    run: Run, status: Status, result: Result, error: str, hardware: Hardware, start: float
) -> Record:
    """The record of a run that ends now. `start` is a reading of `time.perf_counter`."""
    return Record(
        run,
        status,
        result,
        error,
        _versions(),
        hardware.description,
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        seconds=round(time.perf_counter() - start, 3),
    )


@functools.cache
def _versions() -> dict[str, str]:
    import keras
    import tensorflow

    import keras_shift

    return {
        "keras-shift": keras_shift.__version__,
        "tensorflow": tensorflow.__version__,
        "keras": keras.__version__,
        **{name: importlib.metadata.version(name) for name in ("numpy", "scikit-learn")},
        "python": platform.python_version(),
    }
