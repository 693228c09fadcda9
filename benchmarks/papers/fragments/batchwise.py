"""The kind `batchwise`: C³'s tables, with the paper's figures and the missing control beside them.

The paper's score is the mean of the test accuracies after each fragment, so that is used here.
"""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_shift.cli.compare.methods import CONTROL, METHODS, check_methods
from keras_shift.cli.compare.outcomes import Comparison, differences
from keras_shift.cli.compare.sections import columns
from keras_shift.cli.compare.settings import Split
from keras_shift.cli.execution import Job
from keras_shift.cli.records import Record
from keras_shift.cli.report.blocks import Block, Figure, Paragraph, Section, Table

from .. import printed
from ..context import Context
from . import entry as base
from . import sweep
from .figures import parts_of_the_gain
from .series import Series, series_in

__all__ = ["Entry", "columns", "jobs", "sections"]

_SHOWN_FRAGMENTS = 6  # as in the paper
_ROUNDING = 0.15  # three figures, each rounded to one decimal
_STEPS = ((CONTROL, "isolated"), ("c3", CONTROL), ("c3-trace", CONTROL))


@dataclass(frozen=True, kw_only=True)
class Entry(base.Entry):
    """The keys of an experiment on fragments, and these.

    Attributes:
        whole_dataset: The methods that also train on all rows as one fragment.
        sweep: Values of λ at which `c3` and `c3-trace` run too, wherever they are named.
    """

    splits: tuple[Split, ...] = ("random",)
    whole_dataset: tuple[str, ...] | None = None
    sweep: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_methods(self.whole_dataset or ())


def jobs(entry: Entry, dataset: str, context: Context) -> list[Job]:
    parts, found = [entry], list[Job]()
    if entry.whole_dataset:
        parts.append(dataclasses.replace(entry, fragments=(1,), methods=entry.whole_dataset))
    for part in parts:
        found += base.jobs(part, dataset, context)
        if entry.sweep:
            found += base.jobs(part, dataset, context, sweep.variants(part.methods, entry.sweep))
    return sorted(found, key=lambda job: job.run.seed)


def sections(records: Sequence[Record]) -> list[Section]:
    series = series_in(sweep.unswept(records))
    subsets = {title: each for title, each in series.items() if each[0].run.settings["rows"]}
    complete = {title: each for title, each in series.items() if title not in subsets}
    found = [
        Section("Gain over fragments", [*_gain_blocks(complete), *_distance_from_print(complete)]),
        Section("Subsets: gain over fragments", list(_gain_blocks(subsets))),
        Section("Whole datasets", list(_whole_blocks(series))),
        *sweep.sections(records, "fragments"),
    ]
    for title, comparisons in series.items():
        tables = [_by_fragment(each) for each in comparisons if each.fragments > 1]
        found.append(Section(title, tables, comparisons[0].run.dataset))
    return [section for section in found if section.blocks]


def _printed(comparison: Comparison) -> dict[str, Any]:
    """The paper's figures for this dataset, if it has any and the comparison is of its kind."""
    settings = comparison.run.settings
    if settings["corruption"] or settings["split"] != "random":
        return {}
    return printed.figures("c3").get(comparison.run.dataset, {})


def _printed_row(comparison: Comparison, table: str) -> dict[str, Any] | None:
    return _printed(comparison).get(table, {}).get(str(comparison.fragments))


def _gain_blocks(series: Series) -> Iterator[Block]:
    cut = [(title, each) for title, found in series.items() for each in found if each.fragments > 1]
    if not cut:
        return
    header = ["dataset", "fragments", "printed CV", "printed C³", "printed gain", "isolated"]
    header += [CONTROL, *(f"{a} − {b}" for a, b in _STEPS), "seeds"]
    yield Table(
        header,
        [
            [title, str(each.fragments), *_printed_cells(each), *_our_cells(each)]
            for title, each in cut
        ],
        "Test accuracy (%), as a mean over the fragments; ± is one standard error over seeds, and "
        f"differences are paired. {CONTROL} − isolated is what carrying the model gives with no "
        "penalty, and the next two are what each reading of the penalty adds. A star marks a "
        "printed gain that is not the difference of the printed means.",
    )
    points: dict[str, dict[str, dict[int, Any]]] = defaultdict(lambda: defaultdict(dict))
    for title, each in cut:
        for method, baseline in _STEPS:
            if gain := differences(each.means(method), each.means(baseline)):
                points[title][method][each.fragments] = gain
        if row := _printed_row(each, "c3"):
            points[title]["printed"][each.fragments] = row["gain"]
    if points:
        yield Figure(
            "gain",
            "The paper's gain, and ours in its two parts. Bars are one standard error over seeds.",
            functools.partial(parts_of_the_gain, points, {a: f"{a} − {b}" for a, b in _STEPS}),
        )


def _distance_from_print(series: Series) -> Iterator[Paragraph]:
    sentences = []
    for method, table, label in (("isolated", "cv", "CV"), ("c3", "c3", "C³")):
        gaps = [
            100 * ours.mean - row["mean"]
            for comparisons in series.values()
            for each in comparisons
            if (row := _printed_row(each, table)) and (ours := differences(each.means(method)))
        ]
        if gaps:
            sentences.append(
                f"{method} − printed {label} runs from {min(gaps):+.1f} to "
                f"{max(gaps):+.1f} points, and is {np.mean(np.abs(gaps)):.1f} in size on average."
            )
    if sentences:
        yield Paragraph(" ".join(sentences))


def _printed_cells(comparison: Comparison) -> list[str]:
    cv, c3 = _printed_row(comparison, "cv"), _printed_row(comparison, "c3")
    if not (cv and c3):
        return [""] * 3
    star = "*" * (abs(c3["mean"] - cv["mean"] - c3["gain"]) > _ROUNDING)
    return [f"{cv['mean']:.1f}", f"{c3['mean']:.1f}", f"{c3['gain']:+.1f}{star}"]


def _our_cells(comparison: Comparison) -> list[str]:
    means, show = comparison.means, comparison.metric.show_estimate
    return [
        *(show(differences(means(method))) for method in ("isolated", CONTROL)),
        *(show(differences(means(a), means(b)), "+") for a, b in _STEPS),
        comparison.seeds,
    ]


def _whole_blocks(series: Series) -> Iterator[Block]:
    whole = {t: each for t, found in series.items() for each in found if each.fragments == 1}
    others = [m for m in METHODS if any(m in each.gains for each in whole.values())]
    rows = []
    for title, each in whole.items():
        paper, show = _printed(each).get("whole"), each.metric.show_estimate
        rows.append(
            [
                title,
                *([f"{paper['cv']:.1f}", f"{paper['c3']:.1f}"] if paper else ["", ""]),
                show(differences(each.means(CONTROL))),
                *(show(each.gains.get(method), "+") for method in others),
                each.seeds,
            ]
        )
    if rows:
        yield Table(
            ["dataset", "printed CV", "printed C³", "plain training", *others, "seeds"],
            rows,
            "Test accuracy (%) after training on all rows at once, and each method's paired "
            "difference from it. c3 has no earlier fragment here, and so is plain training.",
        )


def _by_fragment(comparison: Comparison) -> Table:
    shown, factor = min(comparison.fragments, _SHOWN_FRAGMENTS), comparison.metric.factor
    rows = {}
    for label, table in (("printed CV", "cv"), ("printed C³", "c3")):
        if row := _printed_row(comparison, table):
            rows[label] = row["batches"], row["mean"], row["variance"]
    for method in comparison.outcomes:
        curves = comparison.values(method, "curve") * factor
        if curves.shape[1] == comparison.fragments:
            curve = curves.mean(axis=0)
            rows[method] = curve[:shown], np.mean(curve), np.var(curve)
    return Table(
        [f"{comparison.fragments} fragments", *map(str, range(1, shown + 1)), "mean", "variance"],
        [
            [label, *(f"{value:.1f}" for value in first), f"{mean:.1f}", f"{variance:.2f}"]
            for label, (first, mean, variance) in rows.items()
        ],
        f"Test accuracy (%) after each of the first {shown} fragments, as a mean over seeds. Our "
        "mean and variance are over all the fragments.",
        essential=False,
    )
