"""The kind `norm-image-probe`: decoding the corruption from each variant's features."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from keras_shift.cli.execution import Job
from keras_shift.cli.records import Result

from ..context import Context
from ..entry import require_positive
from . import images
from .probing import columns, probed, sections

__all__ = ["Entry", "columns", "jobs", "sections"]


@dataclass(frozen=True, kw_only=True)
class Entry(images.Entry):
    """The keys of `norm-images`, and `decoder_epochs`: the most that a decoder trains for."""

    decoder_epochs: int = 30

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "decoder_epochs")
        if self.corruptions == "none":
            raise ValueError('the probe decodes corruptions, so corruptions cannot be "none".')


def jobs(entry: Entry, dataset: str, context: Context) -> Iterator[Job]:
    return images.planned(entry, dataset, context, _measure)


def _measure(trial: images.Trial) -> Result:
    versions = trial.test.corrupted
    return probed(
        trial,
        trial.task.standardised(np.concatenate([each.pixels for each in versions.values()])),
        np.repeat(list(versions), [len(each.y) for each in versions.values()]),
        task=float(np.mean([trial.accuracy(each) for each in versions.values()])),
        keep_together=np.concatenate([each.picture for each in versions.values()]),
    )
