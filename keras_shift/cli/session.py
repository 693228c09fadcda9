"""The end that `compare` and `run` share: do the jobs, rebuild the report, and show the results."""

from collections.abc import Callable, Sequence
from pathlib import Path

from . import terminal
from .execution import Job
from .folder import Folder
from .hardware import Hardware
from .kinds import reporters
from .records import Record
from .report import build
from .scheduling import execute


def show_report(records: list[Record], page: Path) -> None:
    terminal.show_report(build.sections(records, reporters(records)))
    terminal.say(f"Report: {page}")


def run_and_report(
    jobs: Sequence[Job],
    folder: Folder,
    hardware: Hardware,
    not_run: Sequence[Record] = (),
    show: Callable[[list[Record], Path], None] = show_report,
    processes: int = 1,
) -> int:
    """Return the exit status: 1 if a run failed."""
    if hardware.is_chief:
        folder.create()
        folder.append(not_run)
    failures = execute(jobs, folder, hardware, processes)
    if hardware.is_chief:
        asked = {job.run.id for job in jobs} | {record.run.id for record in not_run}
        records = [record for record in build.write(folder, reporters) if record.run.id in asked]
        show(records, folder.path / build.PAGE)
    hardware.wait_for_all()
    return 1 if failures else 0
