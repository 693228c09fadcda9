"""Putting states together and taking them apart. Saved models and backups are states."""

import json
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .aliases import State


def under(name: str, arrays: Mapping[Any, Any]) -> State:
    """`arrays` as the section `name` of a larger state."""
    return {f"{name}:{key}": array for key, array in arrays.items()}


def section(state: State, name: str) -> State:
    """Undo `under`."""
    start = f"{name}:"
    return {key[len(start) :]: array for key, array in state.items() if key.startswith(start)}


def without(state: State, *names: str) -> State:
    """`state` less the sections `names`."""
    return {key: array for key, array in state.items() if key.split(":")[0] not in names}


def encoded(value: Any) -> np.ndarray:
    """`value` as the bytes of its JSON, so that a state can hold it."""
    text = json.dumps(value, default=lambda number: np.asarray(number).tolist())
    return np.frombuffer(text.encode(), np.uint8)


def decoded(array: np.ndarray) -> Any:
    """Undo `encoded`."""
    return json.loads(array.tobytes())


def checksum(arrays: Iterable[Any]) -> int:
    total = 0
    for array in map(np.asarray, arrays):
        array = array.astype(str) if array.dtype == object else array
        total = zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, total)
    return total


def state_checksum(state: State) -> int:
    """A checksum that does not depend on the order of the names."""
    return checksum(state[name] for name in sorted(state))
