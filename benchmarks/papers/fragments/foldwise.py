"""The kind `foldwise`: C³ on the training parts of a k-fold split, and its sweep of λ.

A carried model has trained on every fold by the second step, so the folds cannot test it. The score
is the mean, over the steps, of the accuracy on rows that belong to no fold.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from keras_shift.cli.compare.methods import CONTROL, METHODS
from keras_shift.cli.compare.outcomes import differences
from keras_shift.cli.compare.sections import columns
from keras_shift.cli.execution import Job
from keras_shift.cli.records import Record
from keras_shift.cli.report.blocks import Block, Section, Table

from ..context import Context
from . import entry as base
from . import sweep
from .series import Series, series_in

__all__ = ["Entry", "columns", "jobs", "sections"]


@dataclass(frozen=True, kw_only=True)
class Entry(base.Entry):
    """`fragments` are the numbers of folds. At `sweep_folds`, each λ of `sweep` runs too."""

    splits: tuple[Literal["folds"], ...] = ("folds",)
    sweep: tuple[float, ...] | None = None
    sweep_folds: int = 5


def jobs(entry: Entry, dataset: str, context: Context) -> list[Job]:
    found = list(base.jobs(entry, dataset, context))
    if entry.sweep:
        swept = dataclasses.replace(entry, fragments=(entry.sweep_folds,))
        found += base.jobs(swept, dataset, context, sweep.variants(entry.methods, entry.sweep))
    return sorted(found, key=lambda job: job.run.seed)


def sections(records: Sequence[Record]) -> list[Section]:
    folds = _fold_blocks(series_in(sweep.unswept(records)))
    found = [Section("Folds", list(folds)), *sweep.sections(records, "folds")]
    return [section for section in found if section.blocks]


def _fold_blocks(series: Series) -> Iterator[Block]:
    everything = [(title, each) for title, found in series.items() for each in found]
    others = [m for m in METHODS if any(m in each.gains for _, each in everything)]
    rows = []
    for title, each in everything:
        control, show = each.means(CONTROL), each.metric.show_estimate
        gains = (show(differences(each.means(method), control), "+") for method in others)
        rows.append([title, str(each.fragments), show(differences(control)), *gains, each.seeds])
    if rows:
        yield Table(
            ["dataset", "folds", CONTROL, *others, "seeds"],
            rows,
            f"Test accuracy (%) of {CONTROL} as a mean over the folds, and each method's paired "
            "difference from it. ± is one standard error over seeds.",
        )
