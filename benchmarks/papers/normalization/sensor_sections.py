"""What the report says about the runs of `norm-sensors`."""

import operator
from collections.abc import Sequence

from keras_shift.cli.records import Record
from keras_shift.cli.report.blocks import Block, Section, Table
from keras_shift.cli.text import counted, printable, shortened

from . import curves, histograms
from .outcomes import ABSENT, KEY, Outcomes, comparisons, paper, printed_row, table
from .variants import VARIANTS

_shuffled, _by_group = operator.itemgetter("shuffled"), operator.methodcaller("get", "by_group")


def sections(records: Sequence[Record]) -> list[Section]:
    return [_section(found) for found in comparisons(records)]


def _section(found: Outcomes) -> Section:
    blocks: list[Block] = [
        _accuracy(found),
        _splits(found),
        curves.block("curves", "Accuracy on the validation subjects", [found]),
        *histograms.blocks(found, "subjects"),
    ]
    epochs = counted(found.settings["epochs"], "epoch")
    return Section(f"{found.dataset}, {epochs}: unseen subjects", blocks, found.dataset)


def _accuracy(found: Outcomes) -> Table:
    rows = [
        found.row("Shuffled batches", _shuffled),
        found.gain_row("Shuffled", _shuffled),
        found.row("Batches in order of time", operator.itemgetter("in_order")),
        found.row("predict_by_group", _by_group),
        found.gain_row("predict_by_group", _by_group, against=_shuffled),
        *found.printed_accuracies(),
    ]
    caption = (
        f"Accuracy (%) over the labelled steps of unseen subjects, mean ± standard error over "
        f"{found.seeds}, each with its own split. A batch holds up to "
        f"{found.settings['batch_size']} windows of one subject. {KEY}"
    )
    return table("Test windows", rows, caption)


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
    for name in found.printed_names:
        for number, values in enumerate(paper("splits").get(name, ()), 1):
            rows.append(printed_row(f"{name}, split {number}", values))
    return table("Test subjects", rows, "Accuracy (%) in each split, in shuffled batches.")
