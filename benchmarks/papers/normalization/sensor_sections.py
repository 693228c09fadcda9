"""What the report says about the runs of `norm-sensors`."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from keras_shift.cli.records import Record
from keras_shift.cli.report.blocks import Block, Figure, Section, Table
from keras_shift.cli.statistics import Estimate, shown
from keras_shift.cli.text import counted, printable, shortened

from . import curves, histograms
from .outcomes import ABSENT, KEY, Outcomes, comparisons, paper, printed_row, table
from .variants import CONTROL, VARIANTS

_PRINTED = {"jigsaws": "JIGSAWS", "strokerehab": "StrokeRehab"}

_shuffled = operator.itemgetter("shuffled")


def sections(records: Sequence[Record]) -> list[Section]:
    return [_section(found) for found in comparisons(records)]


def printed_names(dataset: str) -> list[str]:
    """The paper's name for the dataset, or both of its datasets to stand beside any other."""
    return [_PRINTED[dataset]] if dataset in _PRINTED else list(_PRINTED.values())


def _section(found: Outcomes) -> Section:
    blocks: list[Block] = [
        _accuracy(found),
        _splits(found),
        Figure(
            "curves",
            "Accuracy on the validation subjects after each epoch. Adaptive batch statistics share "
            "the training of fixed ones.",
            functools.partial(curves.draw, [found]),
        ),
    ]
    if any(found.details[variant] for variant in histograms.MEASURED):
        blocks += histograms.blocks(found, {"unseen subjects": "unseen"})
    epochs = counted(found.settings["epochs"], "epoch")
    return Section(f"{found.dataset}, {epochs}: unseen subjects", blocks, found.dataset)


def _accuracy(found: Outcomes) -> Table:
    def by_group(details: dict[str, Any]) -> float | None:
        return details.get("by_group")

    rows = [
        found.row("Shuffled batches", _shuffled),
        found.gain_row("Shuffled, against fixed", _shuffled),
        found.row("Batches in order of time", operator.itemgetter("in_order")),
        found.row("predict_by_group", by_group),
        _by_group_gains(found),
        *(printed_row(name, paper("accuracy")[name]) for name in printed_names(found.dataset)),
    ]
    caption = (
        f"Accuracy (%) over the labelled steps of unseen subjects, mean ± standard error over "
        f"{found.seeds}, each with its own split. A batch holds up to "
        f"{found.settings['batch_size']} windows of one subject. {KEY}"
    )
    return table("Test windows", rows, caption)


def _by_group_gains(found: Outcomes) -> list[str]:
    control, cells = found.values(CONTROL, _shuffled), []
    for runs in found.details.values():
        seeds = [seed for seed in control if "by_group" in runs.get(seed, ())]
        gains = [100 * (runs[seed]["by_group"] - control[seed]) for seed in seeds]
        cells.append(shown(Estimate.of(gains), "+") if gains else ABSENT)
    return ["predict_by_group, against fixed", *cells]


def _splits(found: Outcomes) -> Table:
    tested = {seed: d["subjects"] for runs in found.details.values() for seed, d in runs.items()}
    scores = [found.values(variant, _shuffled) for variant in VARIANTS]
    rows = [
        [
            shortened(printable(", ".join(map(str, subjects))), 40),
            *(f"{100 * each[seed]:.1f}" if seed in each else ABSENT for each in scores),
        ]
        for seed, subjects in sorted(tested.items())
    ]
    for name in printed_names(found.dataset):
        for number, values in enumerate(paper("splits").get(name, ()), 1):
            rows.append(printed_row(f"{name}, split {number}", values))
    return table("Test subjects", rows, "Accuracy (%) in each split, in shuffled batches.")
