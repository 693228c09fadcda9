"""Checking the parameters of the estimators and the tests, as scikit-learn's are given."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np


def generator(random_state: Any) -> np.random.Generator:
    """A local generator from None, a seed, a Generator or a RandomState."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    return np.random.default_rng(random_state)


def require_number(name: str, value: object, allowed: str, holds: Callable[[Any], bool]) -> None:
    """Raise unless `value` is a number for which `holds` is true."""
    if not isinstance(value, numbers.Real) or not holds(value):
        raise ValueError(f"`{name}` must be {allowed}. Received: {value!r}.")
