"""The figures of the experiments on fragments."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..report import plotting
from ..statistics import Estimate
from ..text import printable
from .advice import Advice
from .gains import Gain
from .methods import CEILING, CONTROL, METHODS
from .metrics import Metric
from .outcomes import Comparison
from .references import BOOSTING, MAJORITY, MEAN

_POOLING = (CEILING, BOOSTING)


def gains(advice: Advice) -> Figure:
    comparison = advice.comparison
    names = [name for name in comparison.outcomes if name not in (CONTROL, MAJORITY, MEAN)]
    names.sort(key=lambda name: name not in _POOLING)
    panels = {"score": ("On all fragments", advice.verdict)}
    if advice.on_next:
        panels["next"] = ("On the next fragment, before training on it", advice.on_next)
    figure = plotting.new_figure(9.6 if advice.on_next else 7.2, 1.1 + 0.36 * len(names))
    grid = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (on, (title, verdict)) in zip(grid, panels.items(), strict=True):
        for row, name in enumerate(names):
            if gain := comparison.gain(name, CONTROL, on):
                _gain(axes, row, name, gain, comparison.metric, name == verdict.method)
        axes.axvline(0, color=colour_of(CONTROL), linewidth=0.8)
        axes.set_yticks(range(len(names)), list(map(printable, names)))
        unit = comparison.metric.unit.removeprefix("in ")
        axes.set(title=title, xlabel=f"gain over {CONTROL} ({unit})", ylim=(len(names) - 0.5, -0.8))
        axes.grid(axis="x")
    return figure


def scores(comparison: Comparison) -> Figure:
    figure = plotting.new_figure(8.4, 3.8)
    _curves(figure.subplots(), comparison)
    figure.legend(loc="outside right upper")
    return figure


def heat_maps(comparison: Comparison) -> Figure:
    metric, names = comparison.metric, comparison.details["fragments"]
    means = {
        method: np.ma.masked_invalid(comparison.values(method, "matrix")).mean(axis=0)
        * metric.factor
        for method in comparison.methods
    }
    everything = np.ma.concatenate(list(means.values())).filled(np.nan)
    low, high = np.nanmin(everything), np.nanmax(everything)
    floor = max(low, -1) if high > -1 else low  # R² has no lower bound, and one cell must not rule
    columns = min(len(means), 3)
    rows = math.ceil(len(means) / columns)
    figure = plotting.new_figure(2.8 * columns + 1.2, 2.6 * rows + 0.4)
    show = "{:.0f}".format if metric.factor == 100 else "{:.2f}".format
    for index, (method, values) in enumerate(means.items()):
        axes = figure.add_subplot(rows, columns, index + 1, title=printable(method))
        image = plotting.heat_map(
            axes,
            values.filled(np.nan),
            show,
            vmin=floor,
            vmax=high,
            cmap="viridis" if metric.sign > 0 else "viridis_r",
        )
        plotting.label_fragments(axes, "x", names)
        plotting.label_fragments(axes, "y", _stage_names(comparison, method))
    figure.supxlabel("tested on fragment", fontsize="medium")
    figure.supylabel("after training on fragment", fontsize="medium")
    figure.colorbar(image, ax=figure.axes, label=metric.label, shrink=min(1, 1.5 / rows), pad=0.02)
    return figure


def _stages(comparison: Comparison, method: str) -> list[int]:
    """The stages after which the method was tested."""
    outcome = next(iter(comparison.outcomes[method].values()))
    return outcome.get("stages") or list(range(len(outcome["curve"])))


def _stage_names(comparison: Comparison, method: str) -> list[str]:
    stages, names = _stages(comparison, method), comparison.details["fragments"]
    if method not in METHODS or METHODS[method].in_turn:
        return [names[stage] for stage in stages]
    return ["all"] if len(stages) == 1 else [f"round {stage + 1}" for stage in stages]


def _curves(axes: Axes, comparison: Comparison) -> None:
    names, methods = comparison.details["fragments"], comparison.methods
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
            x = np.array(_stages(comparison, method)) + 0.025 * (index - (len(methods) - 1) / 2)
            line = ":" if method == "isolated" else "-"
            axes.errorbar(x, mean, error, fmt=f"o{line}", markersize=3.5, elinewidth=0.8, **style)
    plotting.label_fragments(axes, "x", names)
    axes.set(xlabel="after training on fragment", ylabel=comparison.metric.label)
    axes.grid(axis="y")


def _gain(axes: Axes, row: int, name: str, gain: Gain, metric: Metric, is_chosen: bool) -> None:
    colour = colour_of(CEILING if name in _POOLING else name)
    mean, margin = gain.mean * metric.factor, (gain.interval[1] - gain.mean) * metric.factor
    axes.errorbar(
        mean, row, xerr=margin, fmt="o", color=colour, linewidth=2.5 if is_chosen else 1.2
    )
    axes.annotate(
        metric.show(gain.mean, "+") + ", recommended" * is_chosen,
        (mean, row),
        (0, 5),
        textcoords="offset points",
        ha="center",
        fontsize=8,
        fontweight="bold" if is_chosen else "normal",
    )


def colour_of(method: str) -> Any:
    return METHODS[method].colour if method in METHODS else plotting.colour_for(method)
