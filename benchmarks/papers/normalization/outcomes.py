"""The records of one comparison of the variants, as rows of a table and points of a figure."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from keras_shift.cli.records import Record, by_comparison, digest
from keras_shift.cli.report.blocks import Table
from keras_shift.cli.statistics import Estimate, shown
from keras_shift.cli.text import counted

from .. import printed
from .variants import CONTROL, VARIANTS, Name

Measure = Callable[[dict[str, Any]], Any]
"""Picks a value out of a record's details, or `None` if the run has none."""

ABSENT = "–"
KEY = "ν² marks the mean-square forms."

# Our name for a dataset → its rows in the paper's tables.
_PRINTED = {
    "cifar10": ("CIFAR-10", "CIFAR-10-C"),
    "fashion_mnist": ("Fashion-MNIST",),
    "jigsaws": ("JIGSAWS",),
    "strokerehab": ("StrokeRehab",),
}


class Outcomes:
    """Each variant's details by seed, for runs that share their data and settings."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.dataset, self.settings = records[0].run.dataset, records[0].run.settings
        self.checksum = records[0].run.checksum
        self.of_images = "corruptions" in self.settings
        self.details = {
            variant: {r.run.seed: r.result.details for r in records if r.run.method == variant}
            for variant in VARIANTS
        }

    def values(self, variant: Name, measure: Measure) -> dict[int, Any]:
        found = {seed: measure(details) for seed, details in self.details[variant].items()}
        return {seed: value for seed, value in found.items() if value is not None}

    def estimates(self, measure: Measure) -> dict[Name, Estimate]:
        """The mean in percent, for each variant that has the measure."""
        found = {variant: self.values(variant, measure) for variant in VARIANTS}
        return {
            variant: Estimate.of([100 * value for value in values.values()])
            for variant, values in found.items()
            if values
        }

    def gains(self, measure: Measure, against: Measure) -> dict[Name, Estimate]:
        """The differences from fixed statistics' `against` in points, paired by seed."""
        control, gains = self.values(CONTROL, against), {}
        for variant in VARIANTS:
            values = self.values(variant, measure)
            if variant != CONTROL and (seeds := sorted(values.keys() & control.keys())):
                gains[variant] = Estimate.of([100 * (values[s] - control[s]) for s in seeds])
        return gains

    def row(self, label: str, measure: Measure) -> list[str]:
        return _row(label, self.estimates(measure), "")

    def gain_row(self, label: str, measure: Measure, against: Measure | None = None) -> list[str]:
        return _row(f"{label}, against fixed", self.gains(measure, against or measure), "+")

    def keys(self, field: str) -> list[str]:
        """Those that any run has in a field of its details."""
        every = (details for runs in self.details.values() for details in runs.values())
        return list(dict.fromkeys(key for details in every for key in details.get(field, ())))

    def printed_accuracies(self) -> list[list[str]]:
        return [printed_row(name, paper("accuracy")[name]) for name in self.printed_names]

    @property
    def printed_names(self) -> tuple[str, ...]:
        """The paper's names for the dataset. Both of its recordings stand beside any others."""
        return _PRINTED.get(self.dataset, () if self.of_images else ("JIGSAWS", "StrokeRehab"))

    @property
    def seeds(self) -> str:
        """`3 seeds`, or `1 to 3 seeds` in a part of a suite."""
        counts = sorted(len(runs) for runs in self.details.values() if runs)
        return f"{counts[0]} to " * (counts[0] < counts[-1]) + counted(counts[-1], "seed")


def comparisons(records: Iterable[Record]) -> list[Outcomes]:
    """The records by comparison, the shorter training first."""
    found = map(Outcomes, by_comparison(records))
    return sorted(found, key=lambda o: (o.dataset, o.settings["network"], o.settings["epochs"]))


def differing_only_in(setting: str, found: Sequence[Outcomes]) -> list[list[Outcomes]]:
    """Each set of two or more comparisons that are the same but for one setting."""
    groups: dict[str, list[Outcomes]] = {}
    for each in found:
        key = digest([each.dataset, each.checksum, each.settings | {setting: None}])
        groups.setdefault(key, []).append(each)
    return [group for group in groups.values() if len(group) > 1]


def table(corner: str, rows: Iterable[list[str]], caption: str, essential: bool = True) -> Table:
    """A column for each variant. Rows without a value are left out."""
    header = [corner, *(variant.label for variant in VARIANTS.values())]
    return Table(header, [row for row in rows if set(row[1:]) != {ABSENT}], caption, essential)


def paper(table_name: str) -> dict[str, Any]:
    return printed.figures("be-like-water")[table_name]


def printed_row(label: str, values: Sequence[float]) -> list[str]:
    return [f"Paper: {label}", *(f"{value:.1f}" for value in values)]


def plot_lines(axes: Axes, x: Sequence[float], points: Sequence[Mapping[Name, Estimate]]) -> None:
    """A line with error bars for each variant, from its estimate at each `x` that has one."""
    for variant, (label, colour, _) in VARIANTS.items():
        line = [
            (at, point[variant].mean, point[variant].error)
            for at, point in zip(x, points, strict=True)
            if variant in point
        ]
        if line:
            at, mean, error = np.transpose(line)
            axes.errorbar(at, mean, error, fmt="o-", ms=3, lw=1, color=colour, label=label)
    axes.grid(axis="y")


def _row(label: str, estimates: Mapping[Name, Estimate], sign: str) -> list[str]:
    return [label, *(shown(estimates[v], sign) if v in estimates else ABSENT for v in VARIANTS)]
