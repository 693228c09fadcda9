"""The kind `foldwise`: C³ on the training parts of a k-fold split, and its sweep of λ.

A carried model has trained on every fold by the second step, so the folds cannot test it. The score
is the mean, over the steps, of the accuracy on rows that belong to no fold.
"""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ...comparison.methods import CONTROL, METHODS
from ...comparison.outcomes import Comparison, differences
from ...comparison.runs import Variant, as_defined, columns
from ...execution import Job
from ...records import Record
from ...report.blocks import Block, Figure, Section, Table
from ...statistics import Estimate
from ..context import Context
from . import entry as base

__all__ = ["Entry", "columns", "jobs", "sections"]

_LAMBDA = {"c3": "strength", "c3-trace": "trace_strength"}  # the option that is the paper's λ

Sweep = dict[str, dict[float, Estimate]]  # method → λ → difference from the control


@dataclass(frozen=True, kw_only=True)
class Entry(base.Entry):
    """`fragments` are the numbers of folds. At `sweep_folds`, each λ of `sweep` runs too."""

    splits: tuple[Literal["folds"], ...] = ("folds",)
    sweep: tuple[float, ...] | None = None
    sweep_folds: int = 5


def jobs(entry: Entry, dataset: str, context: Context) -> list[Job]:
    found = list(base.jobs(entry, dataset, context))
    if entry.sweep:
        variants = [
            Variant(name, METHODS[name].options | {_LAMBDA[name]: value})
            for name in entry.methods
            if name in _LAMBDA
            for value in entry.sweep
        ]
        swept = dataclasses.replace(entry, fragments=(entry.sweep_folds,))
        found += base.jobs(swept, dataset, context, as_defined([CONTROL]) + variants)
    return sorted(found, key=lambda job: job.run.seed)


def sections(records: Sequence[Record]) -> list[Section]:
    usual = [r for r in records if r.run.method not in _LAMBDA or _is_as_defined(r)]
    found = [
        Section("Folds", list(_fold_blocks(Comparison.series_in(usual)))),
        Section("Sweep of λ", list(_sweep_blocks(records))),
    ]
    return [section for section in found if section.blocks]


def _is_as_defined(record: Record) -> bool:
    return record.run.options == METHODS[record.run.method].options


def _fold_blocks(series: dict[str, list[Comparison]]) -> Iterator[Block]:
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


def _sweep_blocks(records: Sequence[Record]) -> Iterator[Block]:
    sweeps = {}
    for title, comparisons in Comparison.series_in(records).items():
        for each in comparisons:
            sweep = _sweep(each)
            if any(len(gains) > 1 for gains in sweep.values()):
                sweeps[f"{title}, {each.fragments} folds"] = each, sweep
    if not sweeps:
        return
    values = sorted({v for _, sweep in sweeps.values() for gains in sweep.values() for v in gains})
    yield Table(
        ["dataset", "method", *(f"λ = {value:g}" for value in values)],
        [
            [title, method, *(each.metric.show_estimate(gains.get(v), "+") for v in values)]
            for title, (each, sweep) in sweeps.items()
            for method, gains in sweep.items()
        ],
        f"The paired difference from {CONTROL}, in points. Every λ is shown on the test rows, so "
        "the best of a row is an oracle's choice.",
    )
    yield Figure(
        "sweep",
        f"The difference from {CONTROL} as λ grows. The paper's range is shaded. Bars are one "
        "standard error over seeds.",
        functools.partial(_draw, {title: sweep for title, (_, sweep) in sweeps.items()}),
    )


def _sweep(comparison: Comparison) -> Sweep:
    sweep: Sweep = defaultdict(dict)
    for label, run in comparison.runs.items():
        gain = differences(comparison.means(label), comparison.means(CONTROL))
        if gain and run.method in _LAMBDA:
            sweep[run.method][run.options[_LAMBDA[run.method]]] = gain
    return {method: dict(sorted(sweep[method].items())) for method in _LAMBDA if method in sweep}


def _draw(sweeps: dict[str, Sweep]) -> Any:
    from .figures import sweep_of_lambda

    return sweep_of_lambda(sweeps)
