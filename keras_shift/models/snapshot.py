"""Copying a model's whole training state, to go back to it."""

import contextlib
from collections.abc import Iterator, Sequence

import keras
import numpy as np


def training_variables(model: keras.Model) -> list[keras.Variable]:
    """All that training changes: weights, random state, counters and the optimizer's state."""
    return [*model.variables, *model.optimizer.variables]


def read(variables: Sequence[keras.Variable]) -> list[np.ndarray]:
    return [variable.numpy() for variable in variables]


def write(variables: Sequence[keras.Variable], values: Sequence[np.ndarray]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


@contextlib.contextmanager
def undone_on(model: keras.Model, *errors: type[BaseException]) -> Iterator[None]:
    """Put `model` back as it was if the block raises one of `errors`."""
    variables = training_variables(model)
    before = read(variables)
    try:
        yield
    except errors:
        write(variables, before)
        raise
