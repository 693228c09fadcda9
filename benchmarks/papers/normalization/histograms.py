"""The histograms of figures 1 to 3, on fixed bins so that records stay small and can be added."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.figure
import numpy as np

from keras_shift.cli.report import plotting
from keras_shift.cli.report.blocks import Block, Figure, Table
from keras_shift.cli.statistics import Estimate, shown

from .outcomes import Outcomes
from .variants import VARIANTS, Name

MEASURED: tuple[Name, ...] = ("batch", "adaptive")
"""The variants that the paper draws."""

# field: (its ideal value, the edges of its bins, its name on an axis)
_FIELDS = {
    "means": (0, np.linspace(-1.025, 1.025, 42), "mean"),
    "deviations": (1, np.linspace(-0.025, 2.025, 42), "standard deviation"),
}


def summary(means: np.ndarray, deviations: np.ndarray) -> dict[str, Any]:
    """The counts in each bin, outliers in the end bins, and the mean distance from the ideal."""
    found: dict[str, Any] = {}
    for (field, (ideal, edges, _)), values in zip(
        _FIELDS.items(), (means, deviations), strict=True
    ):
        found[field] = np.histogram(np.clip(values, edges[0], edges[-1]), edges)[0]
        found[f"{field}_error"] = round(float(np.abs(values - ideal).mean()), 4)
    return found


def blocks(found: Outcomes, noun: str) -> list[Block]:
    """The table and figure, if any run has histograms. `noun` is what the network was shown."""
    panels = {
        f"{key} {noun}": {
            variant: [details["histograms"][key] for details in runs.values()]
            for variant in MEASURED
            if (runs := found.details[variant])
        }
        for key in found.keys("histograms")
    }
    if not panels:
        return []
    rows = [
        [f"{VARIANTS[variant].label}, {title}"]
        + [shown(Estimate.of([s[f"{f}_error"] for s in summaries]), digits=3) for f in _FIELDS]
        for title, by_variant in panels.items()
        for variant, summaries in by_variant.items()
    ]
    halves = "Adaptive statistics come from one half of each group, and the other half is measured."
    return [
        Table(
            ["Statistics", "Mean's distance from 0", "Deviation's distance from 1"],
            rows,
            f"How well the channels are normalized, on average over layers and groups. {halves}",
        ),
        Figure(
            "histograms",
            f"The normalized channels of all layers, groups and seeds. {halves} The end bars hold "
            "all values beyond them.",
            functools.partial(_draw, panels),
        ),
    ]


def _draw(
    panels: Mapping[str, Mapping[Name, Sequence[dict[str, Any]]]],
) -> matplotlib.figure.Figure:
    """A row for each condition, from each variant's summaries over the seeds."""
    figure = plotting.new_figure(8, 0.7 + 2.0 * len(panels))
    axes = figure.subplots(len(panels), 2, sharex="col", squeeze=False)
    for row, (condition, by_variant) in zip(axes, panels.items(), strict=True):
        for ax, (field, (ideal, edges, name)) in zip(row, _FIELDS.items(), strict=True):
            for variant, summaries in by_variant.items():
                counts = np.sum([each[field] for each in summaries], axis=0)
                label, colour, _ = VARIANTS[variant]
                shares = 100 * counts / counts.sum()
                ax.stairs(shares, edges, fill=True, alpha=0.55, color=colour, label=label)
            ax.axvline(ideal, color="black", linewidth=0.6, linestyle="--")
            ax.set(xlabel=f"{name} of a normalized channel", ylabel="channels (%)")
        row[0].set_title(condition, loc="left")
    axes[0, 1].legend()
    return figure
