"""What the report says about runs on noisy labels."""

import functools
from collections.abc import Sequence
from typing import Any

import matplotlib.figure
import numpy as np

from keras_shift.cli.records import Record, Result, by_comparison
from keras_shift.cli.report import plotting
from keras_shift.cli.report.blocks import Block, Figure, Paragraph, Section, Table
from keras_shift.cli.statistics import Estimate, mean_and_error
from keras_shift.cli.text import printable

from .. import printed
from .methods import CONTROL, METHODS

WEIGHT_SCORES = {
    "wrong_label_weight": "wrong labels",
    "right_label_weight": "right labels",
    "detection_auc": "area under the ROC curve",
}

Outcomes = dict[str, dict[int, Result]]  # by method, then by seed


def sections(records: Sequence[Record]) -> list[Section]:
    return [_section(group) for group in by_comparison(records)]


def published(record: Record) -> dict[int, float]:
    """The authors' accuracy (%) by epoch, if they ran this record's settings."""
    figures, settings = printed.figures("diw"), record.run.settings
    is_theirs = (
        record.run.dataset == figures["dataset"]
        and record.result.details["rows"] == figures["rows"]
        and all(settings[name] == value for name, value in figures["settings"].items())
    )
    points = {int(epoch): value for epoch, value in figures["accuracy"].items()}
    return {e: value for e, value in points.items() if is_theirs and e <= settings["epochs"]}


def _section(records: Sequence[Record]) -> Section:
    outcomes: Outcomes = {name: {} for name in METHODS}
    for record in records:
        outcomes.setdefault(record.run.method, {})[record.run.seed] = record.result
    outcomes = {name: results for name, results in outcomes.items() if results}
    run, details, theirs = records[0].run, records[0].result.details, published(records[0])
    settings, epochs = run.settings, details["epochs"]
    optimizer = "SGD" if settings["optimizer"] == "sgd" else "Adam"
    blocks: list[Block] = [
        Paragraph(
            f"LeNet, {optimizer} at {settings['learning_rate']:g}, batches of "
            f"{settings['batch_size']:,}. The clean sample has {settings['clean_rows']:,} rows."
        ),
        Paragraph(
            " ".join(f"{name}: {METHODS[name].summary}." for name in outcomes if name in METHODS),
            essential=False,
        ),
        _accuracies(outcomes, epochs, theirs),
        *_weights(outcomes),
        Figure(
            "curves",
            "Test accuracy during training. Bands are one standard error over seeds.",
            functools.partial(_curves, outcomes, epochs, theirs),
        ),
    ]
    title = (
        f"{run.dataset}, {details['rows']:,} rows, {settings['noise']:.0%} {settings['pattern']} "
        f"noise, {settings['epochs']} epochs"
    )
    return Section(title, blocks, run.dataset)


def _accuracies(outcomes: Outcomes, epochs: list[int], theirs: dict[int, float]) -> Table:
    shown = [epoch for epoch in epochs if epoch in theirs or epoch == epochs[-1]]
    control = {seed: _percent(result)[-1] for seed, result in outcomes.get(CONTROL, {}).items()}
    rows = []
    for name, results in outcomes.items():
        curves = {seed: _percent(result) for seed, result in results.items()}
        cells = [mean_and_error([c[epochs.index(e)] for c in curves.values()], 1) for e in shown]
        gains = [curve[-1] - control[seed] for seed, curve in curves.items() if seed in control]
        gain = "" if name == CONTROL else mean_and_error(gains, 1, "+")
        best = mean_and_error([curve.max() for curve in curves.values()], 1)
        rows.append([name, str(len(results)), *cells, gain, best])
    if theirs:
        cells = [f"{theirs[epoch]:.1f}" if epoch in theirs else "" for epoch in shown]
        rows.append(["diw, the authors' run", "1", *cells, "", ""])
    return Table(
        ["method", "seeds", *(f"epoch {e}" for e in shown), f"gain over {CONTROL}", "best epoch"],
        rows,
        "Test accuracy (%) ± its standard error over seeds. The gain is paired, at the last epoch. "
        "The best epoch is chosen on the test rows, so it bounds what stopping early could give.",
    )


def _weights(outcomes: Outcomes) -> list[Table]:
    rows = []
    for name, results in outcomes.items():
        scored = [r.details for r in results.values() if WEIGHT_SCORES.keys() <= r.details.keys()]
        if scored:
            rows.append([name, *(mean_and_error([d[k] for d in scored]) for k in WEIGHT_SCORES)])
    caption = "The mean weight in the last epoch, and how well a low weight marks a wrong label."
    return [Table(["method", *WEIGHT_SCORES.values()], rows, caption)] if rows else []


def _curves(
    outcomes: Outcomes, epochs: list[int], theirs: dict[int, float]
) -> matplotlib.figure.Figure:
    figure = plotting.new_figure(7.2, 4.0)
    axes = figure.subplots()
    for name, results in outcomes.items():
        points = [Estimate.of(p) for p in np.transpose([_percent(r) for r in results.values()])]
        mean, error = np.array([(point.mean, point.error) for point in points]).T
        colour: Any = METHODS[name].colour if name in METHODS else plotting.colour_for(name)
        axes.plot(epochs, mean, ".-", markersize=3, color=colour, label=printable(name))
        axes.fill_between(epochs, mean - error, mean + error, color=colour, alpha=0.15, lw=0)
    if theirs:
        style: dict[str, Any] = {"color": METHODS["diw"].colour, "markerfacecolor": "white"}
        axes.plot([*theirs], [*theirs.values()], "D", label="diw, the authors' run", **style)
    axes.set(xlabel="epoch", ylabel="test accuracy (%)")
    axes.grid(axis="y")
    figure.legend(loc="outside upper left", ncols=6, columnspacing=1.2, handletextpad=0.4)
    return figure


def _percent(result: Result) -> np.ndarray:
    return 100 * np.array(result.details["curve"])
