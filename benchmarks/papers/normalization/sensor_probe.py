"""The kind `norm-sensor-probe`: decoding the subject from each variant's features."""

from collections.abc import Iterator
from dataclasses import dataclass

from keras_shift.cli.execution import Job
from keras_shift.cli.records import Result

from ..context import Context
from ..entry import require_positive
from . import sensors
from .probing import columns, probed, sections

__all__ = ["Entry", "columns", "jobs", "sections"]


@dataclass(frozen=True, kw_only=True)
class Entry(sensors.Entry):
    """The keys of `norm-sensors`, and `decoder_epochs`: the most that a decoder trains for."""

    decoder_epochs: int = 30

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "decoder_epochs")


def jobs(entry: Entry, dataset: str, context: Context) -> Iterator[Job]:
    return sensors.planned(entry, dataset, context, _measure)


def _measure(trial: sensors.Trial) -> Result:
    # As in the paper, every subject is pooled. The windows do not overlap, so no step is in two.
    windows = trial.task.split.train.recordings.windows(trial.entry.length)
    return probed(trial, windows.x, windows.groups, task=trial.accuracy())
