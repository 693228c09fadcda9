"""The figures of the suites on fragments."""

import math
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from keras_shift.cli.compare.figures import colour_of
from keras_shift.cli.compare.methods import CONTROL
from keras_shift.cli.compare.outcomes import in_order
from keras_shift.cli.report import plotting
from keras_shift.cli.statistics import Estimate
from keras_shift.cli.text import printable

_PRINTED = "#7f7f7f"


def parts_of_the_gain(points: Mapping[str, Any], labels: Mapping[str, str]) -> Figure:
    """`points` is dataset → a method or "printed" → number of fragments → gain."""
    figure, panels = _panels(len(points))
    for axes, (title, series) in zip(panels, points.items(), strict=True):
        counts = sorted({count for gains in series.values() for count in gains})
        for name, gains in series.items():
            x = [counts.index(count) for count in gains]
            if name in labels:
                _estimates(axes, x, list(gains.values()), color=colour_of(name), label=labels[name])
            else:
                axes.plot(x, list(gains.values()), "s--", color=_PRINTED, label="printed gain")
        axes.set_xticks(range(len(counts)), list(map(str, counts)))
        axes.set(title=_wrapped(title), xlabel="fragments", ylabel="difference (points)")
    _one_legend(figure)
    return figure


def sweep_of_lambda(sweeps: Mapping[str, Mapping[str, Mapping[float, Estimate]]]) -> Figure:
    figure, panels = _panels(len(sweeps))
    for axes, (title, sweep) in zip(panels, sweeps.items(), strict=True):
        axes.axvspan(0.01, 0.1, color=_PRINTED, alpha=0.1, linewidth=0)
        for method, gains in sweep.items():
            _estimates(
                axes, list(gains), list(gains.values()), color=colour_of(method), label=method
            )
        axes.set(title=_wrapped(title), xscale="log", xlabel="λ", ylabel=f"vs {CONTROL} (points)")
        axes.xaxis.set_major_formatter("{x:g}")
    _one_legend(figure)
    return figure


def differences_by_dataset(gains: Mapping[str, Mapping[str, list[float]]]) -> Figure:
    """`gains` is a panel's title → method → one difference for each dataset."""
    methods = in_order({method for each in gains.values() for method in each})
    figure = plotting.new_figure(9.6, 1.2 + 0.32 * len(methods))
    panels = figure.subplots(1, len(gains), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (title, by_method) in zip(panels, gains.items(), strict=True):
        for method, values in by_method.items():
            row, points, colour = methods.index(method), 100 * np.array(values), colour_of(method)
            spread = np.linspace(-0.25, 0.25, len(points) + 2)[1:-1]
            axes.plot(points, row + spread, ".", color=colour, alpha=0.45, markeredgewidth=0)
            mean = Estimate.of(points.tolist())
            axes.errorbar(mean.mean, row, xerr=mean.error, fmt="D", color=colour, mec="white")
        axes.axvline(0, color=colour_of(CONTROL), linewidth=0.8)
        axes.set(title=title, xlabel=f"difference from {CONTROL} (points)")
        axes.set_yticks(range(len(methods)), list(map(printable, methods)))
        axes.set_ylim(len(methods) - 0.5, -0.5)
        axes.grid(axis="x")
    return figure


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    """A grid of axes for differences, each with a line at zero."""
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure = plotting.new_figure(max(3.2 * columns, 7.2), 2.7 * rows + 0.6)
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for axes in panels:
        axes.axhline(0, color="#8c959f", linewidth=0.8)
        axes.grid(axis="y")
    return figure, panels


def _estimates(axes: Axes, x: list[Any], estimates: list[Estimate], **style: Any) -> None:
    mean, error = 100 * np.array([(each.mean, each.error) for each in estimates]).T
    axes.errorbar(x, mean, error, fmt="o-", markersize=3.5, elinewidth=0.8, **style)


def _one_legend(figure: Figure) -> None:
    handles = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(handles.values(), handles, loc="outside upper left", ncols=4)


def _wrapped(title: str) -> str:
    return textwrap.fill(printable(title), 36)
