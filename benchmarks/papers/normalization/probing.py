"""The probe: decoding the corruption or subject from the features (table 3 and figure 4).

A record's `details` hold accuracies from 0 to 1: of decoding the group from the `features`, by
`chance` and, for fixed statistics alone, from the `raw` signal; and of the network on its `task`.
"""

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib.figure

import keras_shift as ks
from keras_shift.cli.execution import Job
from keras_shift.cli.records import Record, Result
from keras_shift.cli.report import plotting
from keras_shift.cli.report.blocks import Block, Figure, Section
from keras_shift.cli.statistics import Estimate, shown

from ..context import Context
from ..entry import require_positive
from . import experiment
from .outcomes import KEY, Outcomes, comparisons, paper, printed_row, table
from .variants import CONTROL, VARIANTS

_features, _task = operator.itemgetter("features"), operator.itemgetter("task")


@dataclass(frozen=True, kw_only=True)
class Entry(experiment.Entry):
    """Adds `decoder_epochs`: the most that a decoder trains for."""

    decoder_epochs: int = 30

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "decoder_epochs")


def jobs(entry: Entry, dataset: str, context: Context) -> Iterator[Job]:
    return experiment.planned(entry, dataset, context, _measure)


def _measure(trial: experiment.Trial) -> Result:
    rows, task = trial.probe_rows(), trial.shifted_accuracy()
    probe = ks.diagnostics.probe_invariance(
        trial.network,
        rows.x,
        rows.groups,
        raw=trial.variant == CONTROL,
        keep_together=rows.originals,
        epochs=trial.entry.decoder_epochs,
        seed=trial.seed,
    )
    found = {"features": probe.features, "raw": probe.raw, "chance": probe.chance, "task": task}
    details = {name: round(value, 4) for name, value in found.items() if value is not None}
    return Result("decoding", details["features"], details | {"test_rows": probe.test_rows})


def columns(record: Record) -> dict[str, Any]:
    details = record.result.details
    return {
        "accuracy_task": details.get("task"),
        **{f"decoding_{name}": details.get(name) for name in ("raw", "chance")},
    }


def sections(records: Sequence[Record]) -> list[Section]:
    return [_section(found) for found in comparisons(records)]


def _references(found: Outcomes) -> dict[str, Estimate]:
    """Decoding from the raw signal and by chance, which do not depend on the variant."""
    references = {}
    for label, field in (("the raw signal", "raw"), ("chance", "chance")):
        if estimates := found.estimates(operator.methodcaller("get", field)):
            references[label] = next(iter(estimates.values()))
    return references


def _section(found: Outcomes) -> Section:
    group = "corruption" if found.of_images else "subject"
    names = ["CIFAR-10-C"] if found.of_images else found.printed_names
    printed = {name: paper("decoding")[name] for name in names}
    rows = [
        found.row(f"Decoding the {group}", _features),
        found.gain_row("Decoding", _features),
        found.row("The task", _task),
        *(printed_row(f"decoding, {name}", each["features"]) for name, each in printed.items()),
    ]
    ours = ", and ".join(f"{name} gives {shown(e)}" for name, e in _references(found).items())
    theirs = ", ".join(f"{each['raw']:.1f} on {name}" for name, each in printed.items())
    caption = (
        f"Accuracy (%) of decoding the {group} from the penultimate features, where lower is more "
        f"invariant, and of the network's task on shifted data; mean ± standard error over "
        f"{found.seeds}. For decoding, {ours}. The paper's raw signal gives {theirs}. {KEY}"
    )
    if found.of_images:
        caption += f" The corruptions are {found.settings['corruptions']}."
    blocks: list[Block] = [
        table("Accuracy", rows, caption),
        Figure(
            "invariance",
            f"Accuracy on the task against decoding of the {group}, with standard errors.",
            functools.partial(_draw, found, group),
        ),
    ]
    title = f"{found.dataset}: decoding the {group} from {found.settings['network']}"
    return Section(title, blocks, found.dataset)


def _draw(found: Outcomes, group: str) -> matplotlib.figure.Figure:
    figure = plotting.new_figure(7.2, 3.8)
    axes = figure.subplots()
    tasks = found.estimates(_task)
    for variant, decoding in found.estimates(_features).items():
        (label, colour, _), task = VARIANTS[variant], tasks[variant]
        axes.errorbar(
            decoding.mean, task.mean, task.error, decoding.error, "o", color=colour, label=label
        )
    for label, estimate in _references(found).items():
        style = ":" if label == "chance" else "--"
        axes.axvline(estimate.mean, color="grey", linestyle=style, linewidth=1, label=label)
    axes.set(xlabel=f"{group} decoded from the features (%)", ylabel="accuracy on the task (%)")
    axes.set_xlim(left=0)
    figure.legend(loc="outside right upper")
    return figure
