"""The kind `simple-models`: a `TabularModel` with its defaults, on a table that is in one file.

It stands against scikit-learn's logistic regression and gradient boosting, with their defaults,
which get the same rows through the same coding.
"""

import functools
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import keras_shift as ks
from keras_shift.cli.compare.metrics import score
from keras_shift.cli.execution import Job
from keras_shift.cli.hardware import Hardware
from keras_shift.cli.records import Record, Result, Run
from keras_shift.cli.report.blocks import Section, Table
from keras_shift.cli.statistics import mean_and_error

from . import entry as base
from .context import Context

_TEST_SHARE = 0.3
_OURS = "default"
_METHODS = {_OURS: "TabularModel", "logistic": "logistic regression", "boosting": "boosting"}


@dataclass(frozen=True, kw_only=True)
class Entry(base.Entry):
    """`datasets` are tables with classes."""

    epochs: int | None = None


def jobs(entry: Entry, dataset: str, context: Context) -> Iterator[Job]:
    source, settings = context.dataset(dataset), {"epochs": entry.epochs}
    for seed in range(entry.seeds):
        for method in _METHODS:
            run = Run(entry.kind, source.dataset.name, source.checksum, settings, method, {}, seed)
            yield Job(run, functools.partial(_perform, run, source.dataset))


def _perform(run: Run, dataset: "ks.data.Dataset", hardware: Hardware) -> Result:
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression

    parts = ks.data.fragment(dataset, "order", 1)[0].split(0, _TEST_SHARE, run.seed)
    train, test = dataset.take(parts[0].rows), dataset.take(parts[2].rows)
    with warnings.catch_warnings(), hardware.strategy.scope():
        warnings.simplefilter("ignore", ks.data.DataWarning)
        if run.method == _OURS:
            start = ks.TabularModel.start(train, seed=run.seed)
            probabilities = start.trained_on(train, run.settings["epochs"]).predict_proba(test)
        else:
            _, (x,), x_test = ks.tabular.coded_in_turn(train, [train], test)
            rival = LogisticRegression(max_iter=1000)
            if run.method == "boosting":
                rival = HistGradientBoostingClassifier(random_state=run.seed)
            probabilities = rival.fit(x, train.y).predict_proba(x_test)
    y = np.asarray(test.y)
    details = {"log_loss": score("log-loss", y, probabilities), "rows": len(dataset.x)}
    return Result("auc", score("auc", y, probabilities), details)


def columns(record: Record) -> dict[str, Any]:
    return {"log_loss": record.result.details.get("log_loss")}


def sections(records: Sequence[Record]) -> list[Section]:
    found = {(r.run.dataset, r.run.seed, r.run.method): r.result for r in records}
    seeds = sorted({seed for _, seed, _ in found})
    names = [
        name
        for name in sorted({name for name, _, _ in found})
        if all((name, seed, method) in found for seed in seeds for method in _METHODS)
    ]
    if not names:
        return []
    results = [[[found[name, seed, m] for seed in seeds] for m in _METHODS] for name in names]
    aucs = np.array([[[r.score for r in own] for own in each] for each in results])
    losses = np.array([[[r.details["log_loss"] for r in own] for own in each] for each in results])

    def cells(scores: np.ndarray) -> list[str]:
        """From each method's score for each seed."""
        leads = (mean_and_error((scores[0] - theirs).tolist()) for theirs in scores[1:])
        return [*(f"{mean:.3f}" for mean in scores.mean(1)), *leads]

    rows = [
        [name, f"{each[0][0].details['rows']:,}", *cells(scores)]
        for name, each, scores in zip(names, results, aucs, strict=True)
    ]
    rows += [["mean AUC", "", *cells(aucs.mean(0))], ["mean log loss", "", *cells(losses.mean(0))]]
    header = ["dataset", "rows", *_METHODS.values(), "less logistic", "less boosting"]
    leads = (aucs[:, 0] - aucs[:, 1]).mean(1)
    caption = (
        f"AUC on {_TEST_SHARE:.0%} of the rows: the mean of {len(seeds)} seeds, and the paired "
        f"differences ± their standard error. Against logistic regression, the worst set is "
        f"{names[leads.argmin()]}, at {leads.min():+.3f}."
    )
    return [Section("The default network against simple models", [Table(header, rows, caption)])]
