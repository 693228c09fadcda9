"""The figure of validation accuracy after each epoch, which shows whether training levelled off."""

import functools
from collections.abc import Sequence

import matplotlib.figure

from keras_shift.cli.report import plotting
from keras_shift.cli.report.blocks import Figure
from keras_shift.cli.text import counted

from .outcomes import Measure, Outcomes, plot_lines
from .variants import VARIANTS


def block(name: str, measured: str, group: Sequence[Outcomes]) -> Figure:
    """The figure, under a caption that opens with what was `measured`."""
    shared = "Adaptive batch statistics share the training of fixed ones."
    return Figure(name, f"{measured} after each epoch. {shared}", functools.partial(_draw, group))


def _draw(group: Sequence[Outcomes]) -> matplotlib.figure.Figure:
    """A panel for each comparison. Variants that share their training share a line."""
    figure = plotting.new_figure(9.6 if len(group) > 1 else 6.4, 3.6)
    panels = figure.subplots(1, len(group), sharey=True, squeeze=False)[0]
    for axes, found in zip(panels, group, strict=True):
        epochs = found.settings["epochs"]
        points = [found.estimates(_after(epoch)) for epoch in range(epochs)]
        trained = [
            {v: p[v] for v in p if VARIANTS[v].trained_as not in p.keys() - {v}} for p in points
        ]
        plot_lines(axes, range(1, epochs + 1), trained)
        axes.set(xlabel="epoch", ylabel="validation accuracy (%)", title=counted(epochs, "epoch"))
        axes.legend(loc="lower right")
    return figure


def _after(epoch: int) -> Measure:
    return lambda details: details["curve"][epoch] if epoch < len(details["curve"]) else None
