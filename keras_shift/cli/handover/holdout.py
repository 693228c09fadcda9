"""Which of a site's rows `train` scores on, and which it learns from."""

from typing import NamedTuple

import keras_shift as ks
from keras_shift.data import Dataset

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
    rows, own = len(dataset.x), own_test_set(dataset)
    if own is not None or not share or rows < _FEWEST_ROWS:
        return Holdout(dataset, own if share else None)
    (whole,) = ks.data.fragment(dataset, "order", 1)
    training, _, test = whole.split(0, min(share, _MOST_HELD_OUT / rows), seed)
    is_trial = dataset.x.size <= _QUICK_TO_REPEAT and rows < _ENOUGH_TO_SPARE
    return Holdout(dataset.take(training.rows), dataset.take(test.rows), is_trial)
