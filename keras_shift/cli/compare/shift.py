"""Whether a dataset's fragments differ, and how. `describe` and the `compare` report both show it.

No method sees these figures, so they are taken on all rows.
"""

import functools
from collections.abc import Sequence
from typing import Any

import matplotlib.figure
import numpy as np
from matplotlib.colors import PowerNorm

import keras_shift as ks

from ..datasets import Source
from ..execution import Job
from ..hardware import Hardware
from ..records import Record, Result, Run
from ..report import plotting
from ..report.blocks import Block, Figure, Paragraph, Section, Table
from ..text import p_value, shortened
from .settings import MOST_FRAGMENTS, Settings
from .task import selection

_MOVED_FEATURES = 5
_WIDEST_TABLE, _LONGEST_TABLE = 12, 30
_QUANTILES = {"lowest": 0.0, "median": 0.5, "highest": 1.0}
_TESTS = {
    "inputs": "the inputs",
    "inputs_within_classes": "the inputs, within each class",
    "class_shares": "the class shares",
}


def job(source: Source, settings: Settings) -> Job:
    cutting = {"split": settings.split, "fragments": settings.fragments, "rows": settings.rows}
    run = Run("shift", source.dataset.name, source.checksum, cutting, "diagnostics", {}, 0)
    perform = functools.partial(_perform, source, settings)
    return Job(run, perform, is_portable=settings.is_dense_on(source))


def _perform(source: Source, settings: Settings, _: Hardware) -> Result:
    return Result(details=measure(source, settings))


def measure(source: Source, settings: Settings) -> dict[str, Any]:
    """The diagnostics in plain values: a record's `details`, and `describe`'s `shift`."""
    dataset = source.dataset
    if not 2 <= settings.fragments <= MOST_FRAGMENTS:
        raise ValueError(f"shift is measured between 2 to {MOST_FRAGMENTS} fragments only.")
    kept = selection(dataset, settings.rows)
    fragments = ks.data.fragment(kept, settings.split, settings.fragments)
    labelled = dataset.task == "classification" and fragments[0].y.ndim == 1
    found = ks.diagnostics.diagnose_shift(
        fragments if labelled else [each.x for each in fragments],
        feature_names=dataset.feature_names or None,
    )
    tests = {name: test for name in _TESTS if (test := getattr(found, name)) is not None}
    details = {
        "kind": found.kind,
        "summary": found.summary,
        "fragments": [each.name for each in fragments],
        "p_values": {name: float(test.p_value) for name, test in tests.items()},
        "kl": [[float(f"{value:.4g}") for value in row] for row in found.kl],
        "features": [
            {
                "name": each.name,
                "distance": round(float(each.distance), 4),
                "mean_shift": round(float(each.mean_shift), 4),
                "p_value": float(each.p_value),
            }
            for each in found.inputs.features[:_MOVED_FEATURES]
        ],
    }
    if shares := found.class_shares:
        details["class_shares"] = {
            dataset.class_names[label]: column.round(4).tolist()
            for label, column in zip(shares.classes, shares.shares.T, strict=True)
        }
    return details


def columns(record: Record) -> None:
    """Diagnostics have no score, and so no row in `results.csv`."""


def sections(records: Sequence[Record]) -> list[Section]:
    found = []
    for record in records:
        run, details = record.run, record.result.details
        cutting = f"{len(details['fragments'])} fragments ({run.settings['split']} split)"
        if run.settings["rows"]:
            cutting += f" of {run.settings['rows']:,} rows"
        if any(r.run.dataset == run.dataset and r.run.checksum != run.checksum for r in records):
            cutting += f", data {run.checksum[:8]}"
        title = f"{run.dataset}: shift between {cutting}"
        found.append(Section(title, blocks(details), run.dataset))
    return found


def blocks(details: dict[str, Any]) -> list[Block]:
    names = details["fragments"]
    tests = [[_TESTS[name], p_value(p)] for name, p in details["p_values"].items()]
    moved = [
        [f["name"], f"{f['distance']:.2f}", f"{abs(f['mean_shift']):.2f}", p_value(f["p_value"])]
        for f in details["features"]
    ]
    tables = [
        (
            ["shift in", "p"],
            tests,
            "Permutation tests. A small p means that the fragments differ.",
        ),
        (
            ["feature", "distance", "mean shift", "p"],
            moved,
            "The features that moved most: the largest Kolmogorov-Smirnov distance (0 to 1), the "
            "shift of the mean in standard deviations, and a p-value that allows for all features.",
        ),
    ]
    shares = details.get("class_shares", {})
    if 0 < len(shares) <= _WIDEST_TABLE:
        labels, values = names, np.transpose(list(shares.values()))
        caption = "The share of each class."
        if len(names) > _LONGEST_TABLE:
            labels, values = list(_QUANTILES), np.quantile(values, list(_QUANTILES.values()), 0)
            caption = f"The share of each class, over the {len(names):,} fragments."
        rows = [[n, *map("{:.0%}".format, row)] for n, row in zip(labels, values, strict=True)]
        tables.append((["fragment", *_short(list(shares))], rows, caption))
    divergence = "KL(row || column) between Gaussian fits to the fragments, in nats per feature."
    if len(names) <= _WIDEST_TABLE:
        rows = [[name, *map(_nats, row)] for name, row in zip(names, details["kl"], strict=True)]
        tables.append((["fragment", *_short(names)], rows, divergence))
    return [
        Paragraph(details["summary"]),
        *(Table(*table, essential=False) for table in tables),
        Figure("divergence", divergence, functools.partial(heat_map, details)),
    ]


def heat_map(details: dict[str, Any]) -> matplotlib.figure.Figure:
    kl = np.array(details["kl"], float)
    figure = plotting.new_figure(5.6, 4.0)
    axes = figure.add_subplot(xlabel="to fragment", ylabel="from fragment")
    # The divergence grows with the square of a shift, so its root shows small ones too.
    norm = PowerNorm(0.5, 0, np.nanmax(kl) or 1)
    image = plotting.heat_map(axes, kl, _nats, cmap="magma_r", norm=norm)
    for which in "xy":
        plotting.label_fragments(axes, which, details["fragments"])
    figure.colorbar(image, label="KL divergence (nats per feature)")
    return figure


def _nats(value: float) -> str:
    return f"{value:.2f}" if value < 10 else f"{value:.0f}" if value < 1e4 else f"{value:.0e}"


def _short(names: Sequence[str]) -> list[str]:
    return [shortened(name, 20) for name in names]
