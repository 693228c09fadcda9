"""Reading variables between steps, which a small network's fragment does dozens of times."""

from collections.abc import Iterable

import keras
import numpy as np


def value_of(variable: keras.Variable) -> np.ndarray:
    """A copy of the value. `variable.numpy()` runs a second operation, and takes twice as long."""
    return np.asarray(variable.value.value().numpy())


def are_finite(variables: Iterable[keras.Variable]) -> bool:
    return all(np.isfinite(value_of(variable)).all() for variable in variables)
