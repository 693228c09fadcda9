"""Which of a site's rows `train` scores on, and which it learns from."""

from typing import NamedTuple

import numpy as np

import keras_shift as ks
from keras_shift.data import Dataset
from keras_shift.disclosure import different_rows

from .scores import own_test_set

_FEWEST_ROWS = 20
_MOST_HELD_OUT = 1_000
_QUICK_TO_REPEAT = 500_000  # values in `x`
_ENOUGH_TO_SPARE = 10_000  # rows


class Holdout(NamedTuple):
    """A site's rows, divided.

    Attributes:
        training: What the scored model learns from.
        test: What it is scored on, or `None`.
        is_trial: Whether that model is only a trial, and the saved one learns from all rows.
    """

    training: Dataset
    test: Dataset | None
    is_trial: bool = False


def divide(dataset: Dataset, share: float, seed: int) -> Holdout:
    """A small site can spare no rows, and is quick to learn twice."""
    own = own_test_set(dataset)
    if own is not None or not share:
        return Holdout(dataset, own if share else None)
    first, places = different_rows(dataset.x)  # a row and its copies stay on one side
    if len(first) < _FEWEST_ROWS:
        return Holdout(dataset, None)
    (whole,) = ks.data.fragment(dataset.take(first), "order", 1)
    is_held = np.isin(places, whole.split(0, min(share, _MOST_HELD_OUT / len(first)), seed)[2].rows)
    is_trial = dataset.x.size <= _QUICK_TO_REPEAT and len(dataset.x) < _ENOUGH_TO_SPARE
    return Holdout(dataset.take(~is_held), dataset.take(is_held), is_trial)
