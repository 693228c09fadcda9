"""Checking that data, a coding and a network belong together."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from ..data import Coding, Column, DataError, Dataset, DataWarning, Scaler
from ..data.cells.matching import match_names
from ..data.coding import FEW_ROWS
from ..data.table import fold, tidy
from ..text import counted, listing, quote, suggestion
from .defaults import outputs

_NARROW = 0.005  # a deviation, as a share of the mean


def coding_of(
    dataset: Dataset, classes: Sequence[str], categories: Mapping[str, Sequence[str]]
) -> Coding:
    """The dataset's coding, with what other sites are said to have. Warns of a poor start."""
    if dataset.y is None:
        raise DataError(f"{dataset.name} has no target. Name one with --target (target=).")
    coding = dataset.coding
    for doubt in _doubts(dataset):
        warnings.warn(f"{dataset.name}: {doubt}", DataWarning, stacklevel=3)
    if classes:
        if not coding.class_names:
            raise DataError(f"The target {quote(coding.target)} is a quantity, and has no classes.")
        names = _joined(_joined((), classes, coding), coding.class_names, coding)
        if unnamed := names[len(_joined((), classes, coding)) :]:
            message = f"{dataset.name} also has {listing(unnamed)}, which the classes now include."
            warnings.warn(message, DataWarning, stacklevel=3)
        coding = replace(coding, class_names=names)
    for name, values in categories.items():
        coding = _with_categories(coding, name, values)
    return coding


def recoded(dataset: Dataset, coding: Coding) -> Dataset:
    """A dataset with the coding's features, its labels counted as the coding counts them."""
    named = dataset.feature_names and coding.columns
    if (
        dataset.x.shape[1:] != coding.shape
        or (named and dataset.feature_names != coding.feature_names)
        or (dataset.y is not None and bool(dataset.class_names) != bool(coding.class_names))
    ):
        raise DataError(
            f"{dataset.name} was read with other features or another task than the model's. "
            "Load it with `coding=model.coding`, or give the model its path."
        )
    if dataset.y is None or not coding.class_names:
        return dataset
    names = _joined(coding.class_names, dataset.class_names, coding)
    codes = np.array(match_names(dataset.class_names, names, keep_case=coding.keep_case))
    y_test = None if dataset.y_test is None else codes[dataset.y_test]
    return replace(dataset, y=codes[dataset.y], y_test=y_test, class_names=names)


def gives_logits(network: keras.Model, coding: Coding) -> bool:
    """Whether a network gives logits rather than probabilities. It must fit the coding."""
    probe = np.random.default_rng(0).normal(size=(8, *coding.shape)).astype(np.float32)
    given = np.asarray(network(probe), float)
    if given.shape[1:] != (outputs(coding),):
        raise ValueError(
            f"The network must have {counted(outputs(coding), 'output')} for this data. "
            f"Its output has the shape {given.shape[1:]}."
        )
    is_softmax = (given >= 0).all() and np.allclose(given.sum(axis=1), 1, atol=0.01)
    return not (coding.class_names and is_softmax)


def warn_if_unscaled(coding: Coding, x: Any) -> None:
    """Warns of an array that scaling would bring much nearer to 0, as it does a file's own rows."""
    if not isinstance(x, np.ndarray) or x.shape[1:] != coding.shape or not len(x):
        return
    sample = x[:: max(len(x) // 100, 1)].astype(float)
    if np.isfinite(sample).all() and np.square(sample).mean() > 4 * max(
        np.square(coding.scale(sample)).mean(), 0.5
    ):
        warnings.warn(
            "These rows look unscaled. Give the model the path or the DataFrame, or else "
            "`model.coding.scale(x)`.",
            DataWarning,
            stacklevel=4,
        )


def _joined(known: Sequence[str], more: Sequence[str], coding: Coding) -> tuple[str, ...]:
    names = [tidy(str(name)) for name in more]
    found = match_names(names, known, keep_case=coding.keep_case)
    new = (name for name, at in zip(names, found, strict=True) if name and at < 0)
    return (*known, *dict.fromkeys(new))


def _with_categories(coding: Coding, name: str, values: Sequence[str]) -> Coding:
    """The coding with more categories in one column. An empty column becomes nominal."""
    names = [c.name for c in coding.columns if c.categories is not None or c.name in coding.unknown]
    at = next(
        (j for j, c in enumerate(coding.columns) if c.name in names and fold(c.name) == fold(name)),
        None,
    )
    if at is None:
        raise DataError(
            f"{quote(name)} is not a nominal column, so it has no categories."
            f"{suggestion(name, names)} --nominal (nominal=) makes one of a column of numbers."
        )
    old, start = coding.columns[at], coding.starts[at]
    new = Column(old.name, _joined(old.categories or (), values, coding))
    kept, end = start + len(old.categories or ()), start + len(old.feature_names)
    added = len(new.feature_names) - len(old.categories or ())
    config = coding.scaler.get_config()
    for key, unchanged in (("logged", False), ("mean", 0.0), ("scale", 1.0)):
        config[key][kept:end] = [unchanged] * added
    return replace(
        coding,
        columns=(*coding.columns[:at], new, *coding.columns[at + 1 :]),
        shape=(len(config["mean"]),),
        scaler=Scaler.from_config(config),
        unknown=tuple(other for other in coding.unknown if other != old.name),
    )


def _doubts(dataset: Dataset) -> list[str]:
    """Why this dataset may set a poor scale for other sites."""
    coding, doubts = dataset.coding, []
    flat = [
        column.name
        for column, start in zip(coding.columns, coding.starts, strict=True)
        if column.name not in coding.unknown
        and (
            _is_flat(dataset.x[:, start])
            if column.categories is None
            else len(column.categories) < 2
        )
    ]
    if not coding.class_names and dataset.y is not None and _is_flat(dataset.y):
        flat.append(coding.target or "y")
    if len(dataset.x) < FEW_ROWS:
        doubts.append(f"The scaling of every site rests on these {counted(len(dataset.x), 'row')}.")
    if flat:
        doubts.append(f"The values of {listing(flat)} barely vary here, and may elsewhere.")
    if doubts:
        doubts[-1] += " If you can, start from a site with more varied rows."
    return doubts


def _is_flat(values: np.ndarray) -> bool:
    values = values[~np.isnan(values)].astype(float)
    return bool(len(values) and values.std() <= _NARROW * abs(values.mean()))
