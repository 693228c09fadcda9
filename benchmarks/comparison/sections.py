"""What the terminal and the report say about comparisons."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..records import Record
from ..report.blocks import Block, Figure, Paragraph, Section, Table
from ..statistics import LEVEL
from ..text import counted, p_value
from .methods import CEILING, CONTROL, METHODS
from .networks import hidden_widths
from .outcomes import Comparison, differences, in_order
from .verdict import overall_verdict, verdict

_NOTES = {
    "strength": "strength",
    "exponent": "exponent",
    "effective_share": "effective share of rows",
}


def sections(records: Sequence[Record]) -> list[Section]:
    comparisons = Comparison.all_in(records)
    titles = [_title(each, comparisons) for each in comparisons]
    found = [
        Section(title, list(_blocks(each)), each.run.dataset)
        for each, title in zip(comparisons, titles, strict=True)
    ]
    if len(comparisons) > 1:
        found.append(_overview(comparisons, titles))
    return found


def _title(comparison: Comparison, everything: Sequence[Comparison]) -> str:
    """Where the split tells comparisons apart, it need not list what else differs between them."""
    split = comparison.run.settings["split"]
    namesakes = [each for each in everything if each.run.dataset == comparison.run.dataset]
    alike = [each for each in namesakes if each.run.settings["split"] == split]
    return comparison.title(alike) + (f", {split}" if len(alike) < len(namesakes) else "")


def _blocks(comparison: Comparison) -> Iterator[Block]:
    yield Paragraph(_setup(comparison))
    yield _scores(comparison)
    yield Paragraph(verdict(comparison), verdict=True)
    yield Figure(
        "scores",
        f"The {comparison.metric.label} on the common test set after each fragment, and the "
        f"paired difference from {CONTROL} at the end. Bars are one standard error over seeds.",
        functools.partial(_draw, "scores", comparison),
    )
    if np.size(comparison.details["matrix"]):
        yield Figure(
            "heat-maps",
            f"The {comparison.metric.label} on each fragment's test rows (columns) after training "
            "on each fragment (rows), as a mean over seeds. Forgetting shows below the diagonal.",
            functools.partial(_draw, "heat_maps", comparison),
        )
    yield _fragments(comparison)
    known = [name for name in comparison.outcomes if name in METHODS]
    glossary = " ".join(f"{name}: {METHODS[name].summary}." for name in known)
    yield Paragraph(glossary, essential=False)


def _draw(name: str, comparison: Comparison) -> Any:
    from . import figures  # Matplotlib is slow to import, and the terminal does without it

    return getattr(figures, name)(comparison)


def _setup(comparison: Comparison) -> str:
    settings, details = comparison.run.settings, comparison.details
    network = settings["network"]
    if hidden_widths(network):
        network = f"dense, {network} hidden units"
    if settings["batch_normalization"]:
        network += ", with batch normalization"
    precision = "" if settings["precision"] == "float32" else f", {settings['precision']}"
    return (
        f"{len(details['fragments'])} fragments ({settings['split']} split): "
        f"{sum(details['training_rows']):,} training, {details['validation_rows']:,} validation "
        f"and {details['test_rows']:,} test rows. Network: {network}; "
        f"{counted(settings['epochs'], 'epoch')} a fragment, batches of {settings['batch_size']}, "
        f"Adam at {settings['learning_rate']:g}{precision}."
    )


def _scores(comparison: Comparison) -> Table:
    metric, gains, p = comparison.metric, comparison.gains, comparison.adjusted_p_values
    has_gap = CEILING in gains and comparison.p_value(CEILING) < LEVEL
    columns = {
        metric.label: {m: metric.show_estimate(comparison.score(m)) for m in comparison.outcomes},
        f"vs {CONTROL}": {m: metric.show_estimate(gain, "+") for m, gain in gains.items()},
        "p": {m: p_value(value) for m, value in p.items()},
        "gap closed": {
            m: f"{gains[m].mean / gains[CEILING].mean:z.0%}"
            for m in comparison.contenders
            if has_gap
        },
        "adaptive statistics": {
            m: metric.show_estimate(gain, "+")
            for m in comparison.outcomes
            if (gain := differences(comparison.by_seed(m, "adapted"), comparison.by_seed(m)))
        },
        "seeds": {m: str(len(runs)) for m, runs in comparison.outcomes.items()},
    }
    columns = {name: cells for name, cells in columns.items() if cells}
    caption = "Mean ± standard error over seeds; differences are paired by seed."
    if p:
        caption += (
            f" p tests for a gain over {CONTROL}, allowing for the number of methods and for the "
            "rows that the seeds share."
        )
    if "gap closed" in columns:
        caption += f" The gap is from {CONTROL} to {CEILING}."
    if "adaptive statistics" in columns:
        caption += (
            " Adaptive statistics is what the same model gains when each fragment's test rows are "
            "normalized by their own statistics."
        )
    rows = [[m, *(cells.get(m, "") for cells in columns.values())] for m in comparison.outcomes]
    return Table(["method", *columns], rows, caption)


def _fragments(comparison: Comparison) -> Table:
    details = comparison.details
    columns = {"training rows": [f"{rows:,}" for rows in details["training_rows"]]}
    for method, runs in comparison.outcomes.items():
        notes = [outcome["notes"] for outcome in runs.values()]
        for name in notes[0]:
            # The lower median, so that a choice shown is one that was made.
            values = np.array([each[name] for each in notes], float)
            middle = np.quantile(values, 0.5, axis=0, method="lower")
            cells = [f"{value:,.0f}" if value >= 100 else f"{value:.2g}" for value in middle]
            columns[f"{method}: {_NOTES.get(name, name)}"] = cells
    rows = list(zip(details["fragments"], *columns.values(), strict=True))
    caption = "The fragments in training order"
    caption += (
        ", and what the methods chose for each (median over seeds)."
        if columns.keys() - {"training rows"}
        else "."
    )
    return Table(["fragment", *columns], rows, caption, essential=False)


def _overview(comparisons: Sequence[Comparison], titles: Sequence[str]) -> Section:
    methods = in_order({method for each in comparisons for method in each.outcomes})
    rows = [
        [
            title,
            *(each.metric.show(each.score(m).mean) if m in each.outcomes else "" for m in methods),
        ]
        for each, title in zip(comparisons, titles, strict=True)
    ]
    metrics = " or ".join(dict.fromkeys(each.metric.label for each in comparisons))
    table = Table(["dataset", *methods], rows, f"Mean {metrics} over seeds.")
    return Section("Overview", [table, Paragraph(overall_verdict(comparisons, titles), True)])
