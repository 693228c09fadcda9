"""One `[[experiment]]` of a suite file, as a dataclass whose annotations check the file."""

import dataclasses
import math
import types
import typing
from dataclasses import dataclass
from typing import Any, Literal

from keras_shift.cli.text import require_known as require_known

_NAMES = {int: "a whole number", float: "a number", str: "text in quotes", bool: "true or false"}


@dataclass(frozen=True, kw_only=True)
class Entry:
    """The keys that every experiment has. A kind adds its own in a subclass.

    A field may be a `bool`, `str`, `Literal`, `int` or `float`, a `tuple[X, ...]` of those, a
    nested dataclass, or a union. Numbers cannot be negative, nor lists empty. Check anything else
    in `__post_init__`, with a `ValueError`.
    """

    kind: str
    datasets: tuple[str, ...]
    seeds: int = 5

    def __post_init__(self) -> None:
        require_positive(self, "seeds")


def require_positive(entry: object, *names: str) -> None:
    """Refuse 0 for these fields, and in them if they are lists."""
    for name in names:
        value = getattr(entry, name)
        if 0 in (value if isinstance(value, tuple) else (value,)):
            raise ValueError(f"{name} must be above 0.")


def entry_from(cls: Any, keys: dict[str, Any]) -> Any:
    """Make a dataclass from a TOML table, or raise a `ValueError` that names the key."""
    hints, fields = typing.get_type_hints(cls), {f.name: f for f in dataclasses.fields(cls)}
    require_known(keys, fields, "key")
    for name, field in fields.items():
        if name not in keys and field.default is field.default_factory is dataclasses.MISSING:
            raise ValueError(f"{name} is missing. It must be {_described(hints[name])}.")
    values = {}
    for name, value in keys.items():
        try:
            values[name] = _converted(value, hints[name])
        except TypeError:
            raise ValueError(f"{name} must be {_described(hints[name])}, not {value!r}.") from None
    return cls(**values)


def _converted(value: Any, hint: Any) -> Any:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        for part in parts:
            try:
                return _converted(value, part)
            except TypeError:
                continue
    elif origin is tuple:
        items = value if isinstance(value, list) else [value]
        if items:
            return tuple(_converted(item, parts[0]) for item in items)
    elif origin is Literal:
        if value in parts:
            return value
    elif dataclasses.is_dataclass(hint):
        if isinstance(value, dict):
            return entry_from(hint, value)
    elif hint in (int, float):
        if type(value) in (int, hint) and 0 <= value < math.inf:
            return hint(value)
    elif type(value) is hint:
        return value
    raise TypeError


def _described(hint: Any) -> str:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return " or ".join(_described(part) for part in parts if part is not types.NoneType)
    if origin is tuple:
        return f"a list of one or more, each {_described(parts[0])}"
    if origin is Literal:
        return f"one of {', '.join(map(str, parts))}"
    return _NAMES.get(hint, "a table") + " from 0 up" * (hint in (int, float))
