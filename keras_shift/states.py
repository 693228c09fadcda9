"""Putting states together and taking them apart. Saved models and backups are states."""

import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .aliases import State


class Part:
    """Something that a model keeps, and that saves itself under names of its own."""

    @property
    def variables(self) -> Sequence[Any]:
        """Those of the model's own variables that it saves."""
        return ()

    def to_state(self) -> State:
        raise NotImplementedError

    def from_state(self, state: State) -> None:
        """Become what it was in the model's `state`."""
        raise NotImplementedError

    def for_file(self, state: State) -> State:
        """The model's `state`, without what a file need not hold of this part."""
        return state

    def loaded(self, version: int) -> None:
        """Called once the whole model has come from a file of this format."""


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
