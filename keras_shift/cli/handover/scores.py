"""Scoring a model on labelled rows, overall and by group."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_shift import TabularModel
from keras_shift.data import Dataset

from ..compare.metrics import METRICS, score
from ..errors import InputError
from ..report.blocks import Paragraph, Table
from . import calibration

FLATTERED = "Then the scores flatter it."
_MOST_GROUPS = 50


def metrics_for(model: TabularModel, asked: Sequence[str] | None = None) -> list[str]:
    """The metrics that were asked for, or the usual ones for the model's task."""
    has_classes = bool(model.coding.class_names)
    for name in asked or ():
        if METRICS[name].for_classes != has_classes:
            fitting = [other for other, each in METRICS.items() if each.for_classes == has_classes]
            raise InputError(f"--metric {name} does not suit this model. Use {', '.join(fitting)}.")
    usual = ["accuracy", "balanced-accuracy", "auc"] if has_classes else ["r2", "mae"]
    return list(dict.fromkeys(asked or usual))


def measure(model: TabularModel, dataset: Dataset, metrics: Sequence[str]) -> dict[str, Any]:
    """What `evaluate --json` prints. A score that is undefined is `None`."""
    y, answers = np.asarray(dataset.y), model.answer(dataset.x)
    if model.coding.class_names:  # the model gives a class that it does not know no chance
        answers = np.pad(answers, ((0, 0), (0, max(y.max() + 1 - answers.shape[1], 0))))

    def scored(rows: Any) -> dict[str, Any]:
        values = {name: score(name, y[rows], answers[rows]) for name in metrics}
        return {"rows": len(y[rows])} | {
            n: v if math.isfinite(v) else None for n, v in values.items()
        }

    groups = {}
    if dataset.groups is not None:
        order = np.argsort(dataset.groups, kind="stable")
        codes, starts = np.unique(dataset.groups[order], return_index=True)
        for code, rows in zip(codes, np.split(order, starts[1:]), strict=True):
            groups[dataset.group_names[code]] = scored(rows)
    overall = scored(slice(None))
    details = {"groups": groups, "calibration": calibration.measure(model.coding, y, answers)}
    return {"metric": metrics[0], "score": overall[metrics[0]]} | overall | details


def table(scores: dict[str, Any], metrics: Sequence[str]) -> Table:
    groups = list(scores["groups"].items())
    named = [*groups[:_MOST_GROUPS], ("all", scores)]
    rows = [
        [name, f"{each['rows']:,}"]
        + ["–" if each[m] is None else METRICS[m].show(each[m]) for m in metrics]
        for name, each in named
    ]
    remarks = []
    if any("–" in row[2:] for row in rows):
        remarks.append("A dash marks rows that all have the same target.")
    if len(groups) > _MOST_GROUPS:
        remarks.append(f"`keras-shift evaluate --json` lists all {len(groups):,} groups.")
    return Table(["", "rows", *(METRICS[m].label for m in metrics)], rows, " ".join(remarks))


def against_guessing(scores: dict[str, Any], dataset: Dataset) -> list[Paragraph]:
    """A remark, if always naming the commonest of these rows' classes would be as accurate."""
    if not dataset.class_names:
        return []
    counts = np.bincount(np.asarray(dataset.y))
    if counts.max() == counts.sum() or round(scores["accuracy"] * counts.sum()) > counts.max():
        return []
    share = METRICS["accuracy"].show(counts.max() / counts.sum())
    name = dataset.class_names[counts.argmax()]
    return [Paragraph(f"That accuracy is no better than always answering {name}, at {share}.")]


def own_test_set(dataset: Dataset) -> Dataset | None:
    """The dataset's test rows as a dataset, if it has labelled ones."""
    if dataset.x_test is None or dataset.y_test is None:
        return None
    return dataclasses.replace(dataset, x=dataset.x_test, y=dataset.y_test, groups=None)
