"""The figures of the experiments on fragments."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..report import plotting
from ..statistics import Estimate
from ..text import printable
from .methods import CONTROL, METHODS
from .outcomes import Comparison


def scores(comparison: Comparison) -> Figure:
    figure = plotting.new_figure(9.6, 4.0)
    if comparison.gains:
        left, right = figure.subplots(1, 2, width_ratios=(2, 1))
        _gains(right, comparison)
    else:
        left = figure.subplots()
    _curves(left, comparison)
    figure.legend(loc="outside upper left", ncols=8, columnspacing=1.2, handletextpad=0.4)
    return figure


def heat_maps(comparison: Comparison) -> Figure:
    metric, names = comparison.metric, comparison.details["fragments"]
    means = {
        method: comparison.values(method, "matrix").mean(axis=0) * metric.factor
        for method in comparison.outcomes
    }
    everything = np.concatenate(list(means.values()))
    low, high = np.nanmin(everything), np.nanmax(everything)
    floor = max(low, -1) if high > -1 else low  # R² has no lower bound, and one cell must not rule
    columns = min(len(means), 3)
    rows = math.ceil(len(means) / columns)
    figure = plotting.new_figure(2.8 * columns + 1.2, 2.6 * rows + 0.4)
    show = "{:.0f}".format if metric.factor == 100 else "{:.2f}".format
    for index, (method, values) in enumerate(means.items()):
        axes = figure.add_subplot(rows, columns, index + 1, title=printable(method))
        image = plotting.heat_map(axes, values, show, vmin=floor, vmax=high, cmap="viridis")
        plotting.label_fragments(axes, "x", names)
        plotting.label_fragments(axes, "y", names if len(values) == len(names) else ["all"])
    figure.supxlabel("tested on fragment", fontsize="medium")
    figure.supylabel("after training on fragment", fontsize="medium")
    figure.colorbar(image, ax=figure.axes, label=metric.label, shrink=min(1, 1.5 / rows), pad=0.02)
    return figure


def _curves(axes: Axes, comparison: Comparison) -> None:
    names, methods = comparison.details["fragments"], list(comparison.outcomes)
    for index, method in enumerate(methods):
        curves = comparison.values(method, "curve") * comparison.metric.factor
        stages = [Estimate.of(stage) for stage in curves.T]
        mean, error = np.array([(stage.mean, stage.error) for stage in stages]).T
        style = {"color": colour_of(method), "label": printable(method)}
        if method in METHODS and not METHODS[method].in_turn:
            axes.axhline(mean[-1], linestyle="--", **style)
            if len(curves) > 1:
                axes.axhspan(
                    mean[-1] - error[-1],
                    mean[-1] + error[-1],
                    color=style["color"],
                    alpha=0.15,
                    lw=0,
                )
        else:
            # Side by side, since every method starts from the same point.
            x = np.arange(len(names)) + 0.025 * (index - (len(methods) - 1) / 2)
            line = ":" if method == "isolated" else "-"
            axes.errorbar(x, mean, error, fmt=f"o{line}", markersize=3.5, elinewidth=0.8, **style)
    plotting.label_fragments(axes, "x", names)
    axes.set(xlabel="after training on fragment", ylabel=comparison.metric.label)
    axes.grid(axis="y")


def _gains(axes: Axes, comparison: Comparison) -> None:
    factor = comparison.metric.factor
    for row, (method, gain) in enumerate(comparison.gains.items()):
        axes.errorbar(
            gain.mean * factor, row, xerr=gain.error * factor, fmt="o", color=colour_of(method)
        )
    axes.axvline(0, color=colour_of(CONTROL), linewidth=0.8)
    axes.set_yticks(range(len(comparison.gains)), list(map(printable, comparison.gains)))
    unit = comparison.metric.unit.removeprefix("in ")
    axes.set(xlabel=f"difference from {CONTROL} ({unit})", ylim=(len(comparison.gains) - 0.5, -0.5))
    axes.grid(axis="x")


def colour_of(method: str) -> Any:
    return METHODS[method].colour if method in METHODS else plotting.colour_for(method)
