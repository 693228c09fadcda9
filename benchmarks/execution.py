"""Doing the runs that a folder lacks, and recording each as it ends."""

import functools
import importlib.metadata
import platform
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from . import terminal
from .errors import NeedsNewProcessError
from .folder import Folder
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
        group: Jobs of one dataset that name the same group stay on one shard, as they should if
            they share a trained model.
    """

    run: Run
    perform: Callable[[Hardware], Result]
    group: str = ""


def execute(jobs: Sequence[Job], folder: Folder, hardware: Hardware) -> int:
    """Do the jobs that `folder` does not hold yet, and return how many failed.

    Every worker of a cluster calls this with the same jobs. Only the chief touches the folder.
    """

    def is_done(job: Job) -> bool:
        return hardware.chiefs_answer(lambda: folder.holds(job.run))

    pending = [job for job in jobs if not is_done(job)]
    if hardware.is_chief and len(pending) < len(jobs):
        terminal.note(
            f"{folder.path} already holds {len(jobs) - len(pending):,} of "
            f"{counted(len(jobs), 'run')}."
        )
    failures, mappings, last = 0, _mappings(), None
    for job in terminal.progress(pending, lambda job: str(job.run), show=hardware.is_chief):
        if is_done(job):  # by another process, meanwhile
            continue
        is_next_dataset = last and last.dataset != job.run.dataset
        if is_next_dataset and hardware.is_one_cpu and _mappings() - mappings > _MOST_MAPPINGS:
            raise NeedsNewProcessError
        record = _attempt(job, hardware)
        if hardware.is_chief:
            folder.append([record])
        if record.status == "failed":
            failures += 1
            terminal.warn(f"{job.run} failed: {record.error}")
        else:
            last = job.run
    return failures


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
