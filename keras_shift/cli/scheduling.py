"""Doing the runs that a folder lacks, in this process or in others."""

import contextlib
import functools
import warnings
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from pathlib import Path

from . import startup, terminal
from .execution import Job, do, is_done
from .folder import Folder
from .hardware import Hardware, keep_to_one_core
from .processes import answers
from .spelling import flags_in_messages
from .text import counted

# XLA never frees what it has compiled for the CPU: about 100 memory mappings and 10 MB for each
# loop. Linux ends a process at 65,530 mappings, which 30 datasets with ten methods would reach.
_DATASETS_OF_A_PROCESS = 5


def execute(jobs: Sequence[Job], folder: Folder, hardware: Hardware, processes: int = 1) -> int:
    """Do the jobs that `folder` does not hold yet, and return how many failed.

    Every worker of a cluster calls this with the same jobs. Only the chief touches the folder.
    On one CPU, so many `processes` share the portable jobs.
    """
    pending = [job for job in jobs if not is_done(job, folder, hardware)]
    if hardware.is_chief and len(pending) < len(jobs):
        terminal.note(
            f"{folder.path} already holds {len(jobs) - len(pending):,} of "
            f"{counted(len(jobs), 'run')}."
        )
    failures = 0
    portable = [job for job in pending if job.is_portable and hardware.is_one_cpu]
    if portable and (processes > 1 or len(_datasets(portable)) > _DATASETS_OF_A_PROCESS):
        failures = _do_elsewhere(portable, folder, processes)
        pending = [job for job in pending if not job.is_portable]
    for job in terminal.progress(pending, lambda job: str(job.run), show=hardware.is_chief):
        if failure := do(job, folder, hardware):
            failures += 1
            terminal.warn(failure)
    return failures


def _do_elsewhere(jobs: Sequence[Job], folder: Folder, processes: int) -> int:
    """Have other processes do and record the jobs. This one shows their progress and warnings."""
    ids, failures, shown = {job.run.id for job in jobs}, 0, 0
    bar = terminal.progress(jobs, lambda job: job.run.dataset, show=True)
    with contextlib.closing(bar), contextlib.closing(_news(jobs, folder, processes)) as news:
        for ended in news:
            for failed, warned in ended:
                failures += len(failed)
                for message in warned:
                    warnings.warn(message, stacklevel=1)
                for message in failed:
                    terminal.warn(message)
            done = failures + sum(r.status == "ok" and r.run.id in ids for r in folder.records())
            while shown <= done and next(bar, None):
                shown += 1
    return failures


def _news(
    jobs: Sequence[Job], folder: Folder, processes: int
) -> Generator[list[tuple[list[str], list[str]]], None, None]:
    work = functools.partial(_do_group, path=folder.path, is_alone=processes == 1)
    try:
        for groups in _shifts(jobs, processes):
            yield from answers(work, groups, min(processes, len(groups)))
    except BrokenExecutor as error:
        raise ChildProcessError(
            "A process ended early. Finished runs are kept, and the same command resumes."
            + " If memory ran out, lower --processes." * (processes > 1)
        ) from error


def _shifts(jobs: Sequence[Job], processes: int) -> Iterator[list[list[Job]]]:
    """The groups of jobs that one set of processes does, before a new set takes over."""
    datasets = _datasets(jobs)
    for first in range(0, len(datasets), _DATASETS_OF_A_PROCESS):
        groups = defaultdict(list)
        for job in jobs:
            if job.run.dataset in datasets[first : first + _DATASETS_OF_A_PROCESS]:
                groups[job.run.dataset, processes > 1 and (job.group or job.run.id)].append(job)
        yield list(groups.values())


def _datasets(jobs: Sequence[Job]) -> list[str]:
    return list(dict.fromkeys(job.run.dataset for job in jobs))


def _do_group(jobs: Sequence[Job], path: Path, is_alone: bool) -> tuple[list[str], list[str]]:
    """What another process does. Return the failures and the warnings."""
    folder, hardware = _settled(path, is_alone)
    with warnings.catch_warnings(record=True) as caught, flags_in_messages():
        failures = [failure for job in jobs if (failure := do(job, folder, hardware))]
    return failures, [str(each.message) for each in caught]


@functools.cache
def _settled(path: Path, is_alone: bool) -> tuple[Folder, Hardware]:
    startup.import_library()
    if not is_alone:
        keep_to_one_core()
    return Folder(path), Hardware.find("single")
