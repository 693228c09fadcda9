"""Checking that data, a coding and a network belong together."""

import warnings
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from ..data import Coding, DataError, Dataset, DataWarning
from ..data.tables.cells.matching import match_names, with_new_names
from ..text import counted
from .defaults import outputs
from .screening import withheld_features


def recoded(dataset: Dataset, coding: Coding) -> Dataset:
    """A dataset with the coding's features, its labels counted as the coding counts them."""
    named = dataset.feature_names and coding.columns
    if named and dataset.feature_names != coding.feature_names:
        dataset = _narrowed(dataset, coding)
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
    names = with_new_names(coding.class_names, dataset.class_names, keep_case=coding.keep_case)
    codes = np.array(match_names(dataset.class_names, names, keep_case=coding.keep_case))
    y_test = None if dataset.y_test is None else codes[dataset.y_test]
    return replace(dataset, y=codes[dataset.y], y_test=y_test, class_names=names)


def _narrowed(dataset: Dataset, coding: Coding) -> Dataset:
    """The dataset without the categories and columns that the coding has left out, if it can be."""
    places = {name: at for at, name in enumerate(dataset.feature_names)}
    withheld, names = withheld_features(coding), coding.feature_names
    if any(name not in places and at not in withheld for at, name in enumerate(names)):
        return dataset
    taken = [-1 if at in withheld else places[name] for at, name in enumerate(names)]

    def narrow(x: np.ndarray | None) -> Any:
        return None if x is None else np.pad(x, [(0, 0), (0, 1)])[:, taken]

    arrays = {name: narrow(getattr(dataset, name)) for name in ("x", "x_test", "x_unlabelled")}
    return replace(dataset, feature_names=names, columns=coding.columns, **arrays)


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


def warn_if_unscaled(coding: Coding, x: object) -> None:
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
