"""The kind `membership`: what a site's own file tells of who was in its data.

Each seed trains a new `TabularModel` on half of one site's rows, and audits it against the others.
"""

import functools
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

import keras_shift as ks
from keras_shift.cli.execution import Job
from keras_shift.cli.hardware import Hardware
from keras_shift.cli.records import Record, Result, Run, digest
from keras_shift.cli.report.blocks import Section, Table
from keras_shift.cli.statistics import mean_and_error

from . import entry as base
from . import hospitals
from .context import Context

if TYPE_CHECKING:
    from keras_shift.data import Dataset

# Each method's heading, its `rehearsal` and its `measure_on`.
METHODS = {
    "default": ("the default file", "moments", "draws"),
    "no-moments": ("rehearsal=None", None, "draws"),
    "real-rows": ('measure_on="rows"', "moments", "rows"),
}


@dataclass(frozen=True, kw_only=True)
class Entry(hospitals.Entry):
    """`datasets` are CSV files as for `hospitals`, or built-in tables, which are one site each."""

    def __post_init__(self) -> None:
        base.Entry.__post_init__(self)
        base.require_known(self.methods or (), METHODS, "method")


def jobs(entry: Entry, dataset: str, context: Context) -> Iterator[Job]:
    if dataset.endswith(".csv"):
        table = hospitals.read(entry, dataset, context)
        groups = table.groupby(entry.by, sort=False)
        with warnings.catch_warnings(action="ignore", category=ks.data.DataWarning):
            sites = {
                str(name): ks.data.load(rows, entry.target, drop=entry.by, nominal=entry.nominal)
                for name, rows in groups
            }
    else:
        sites = {dataset: context.dataset(dataset).dataset}
    for name, site in sites.items():
        settings = {"rows": len(site.x) // 2, "columns": len(site.columns), "epochs": entry.epochs}
        for seed in range(entry.seeds):
            for method in entry.methods or METHODS:
                run = Run(
                    entry.kind, name, digest(site.x.tobytes().hex()), settings, method, {}, seed
                )
                yield Job(run, functools.partial(_perform, run, site))


def columns(record: Record) -> dict[str, Any]:
    return record.result.details


def sections(records: Sequence[Record]) -> list[Section]:
    rows = []
    for site in dict.fromkeys(record.run.dataset for record in records):
        own = [record for record in records if record.run.dataset == site]
        by_method = [[r.result for r in own if r.run.method == method] for method in METHODS]
        cells = [[result.details["weights"] for result in by_method[0]]]
        cells += [[result.score or 0 for result in results] for results in by_method]
        sizes = [f"{own[0].run.settings[name]:,}" for name in ("rows", "columns")]
        rows.append([site, *sizes, *(mean_and_error(each, 2) if each else "" for each in cells)])
    header = ["site", "rows", "columns", "the weights alone", *(m[0] for m in METHODS.values())]
    caption = (
        "The AUC of the audit's best test, as the mean ± standard error of "
        f"{len({record.run.seed for record in records})} seeds. A coin has 0.5, but the best of "
        "several tests on so few rows is a few hundredths above that by luck."
    )
    return [Section("Membership", [Table(header, rows, caption)])]


def _perform(run: Run, site: "Dataset", hardware: Hardware) -> Result:
    order = np.random.default_rng(run.seed).permutation(len(site.x))
    members, others = map(site.take, np.split(order, [run.settings["rows"]]))
    _, rehearsal, measure_on = METHODS[run.method]
    with warnings.catch_warnings(action="ignore", category=UserWarning), hardware.strategy.scope():
        start = ks.TabularModel.start(members, rehearsal=rehearsal, seed=run.seed)
        start.measure_on = measure_on
        audit = ks.diagnostics.audit(
            start.trained_on(members, run.settings["epochs"]), members, others
        )
    return Result("auc", audit.membership_auc, dict(audit.tests))
