"""The classes and functions that a file's config may name.

Keras's safe mode refuses bytecode and a list of names, and builds whatever else a file asks for.
Here it is the other way round. What the running program has registered with Keras is allowed: that
is its own code, which a file can choose but not bring.
"""

import re
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import keras

from ...text import quote

# The modules in which a class must be defined. Those of Keras's layers that run a SavedModel, a
# pickle or another framework's function are elsewhere.
_HOMES = (
    *("keras.src.layers.", "keras.src.models.", "keras.src.applications.", "keras.src.ops."),
    *("keras.src.activations.", "keras.src.initializers.", "keras.src.regularizers."),
    *("keras.src.constraints.", "keras.src.dtype_policies.", "keras.src.quantizers."),
    *("keras.src.losses.", "keras.src.metrics.", "keras.src.optimizers.", "keras.src.random."),
    "keras_hub.src.",
)
_FUNCTIONS = keras.activations, keras.losses, keras.metrics, keras.ops
_LOOK_UPS = ("get", "serialize", "deserialize")
_VALUES = ("__keras_tensor__", "__tuple__", "__slice__", "__ellipsis__", "__bytes__")
_ARRAYS = ("__numpy__", "__tensor__")
_ELEMENT = re.compile(r"bool|string|object|(u?int|b?float|complex)\d+")
# Given text for one of these, a layer would read that file of ours into the model.
_FILE_ARGUMENT = re.compile(r"vocabulary|merges|proto|.*path")


def objection(config: Any) -> str | None:
    """Why this config may not be built, as the end of a sentence; or None if it may."""
    return next(filter(None, map(_objection_to, _objects(config))), None)


def _objects(config: Any) -> Iterator[dict[str, Any]]:
    """Every dictionary that Keras might take for a saved object, at any depth."""
    waiting = [config]
    while waiting:
        value = waiting.pop()
        if isinstance(value, list | tuple):
            waiting += value
        elif isinstance(value, dict):
            if isinstance(value.get("class_name"), str) or {"class_name", "config"} <= set(value):
                yield value
            waiting += value.values()


def _objection_to(saved: dict[str, Any]) -> str | None:
    name, module, arguments = saved["class_name"], saved.get("module"), saved.get("config")
    if name in _VALUES:
        return None
    if name in _ARRAYS:
        is_plain = isinstance(arguments, dict) and _ELEMENT.fullmatch(str(arguments.get("dtype")))
        return None if is_plain else "holds an array of an unknown type"
    if name in ("Lambda", "__lambda__"):
        return "holds code, such as a Lambda layer, which is never run from a file"
    if name == "function":
        return None if _is_allowed_function(str(arguments), module) else _unknown(arguments)
    # Without a module of its own, Keras looks a class up in other ways.
    if saved.get("module", "builtins") == "builtins" or not _is_allowed_class(saved):
        return _unknown(name)
    for key, value in arguments.items() if isinstance(arguments, dict) else ():
        if isinstance(value, str) and _FILE_ARGUMENT.fullmatch(key):
            return f"has a {quote(name)} that would read the file {quote(value)}"
    return None


def _is_allowed_function(name: str, module: Any) -> bool:
    if keras.saving.get_registered_object(name) is not None:
        return True
    homes = _FUNCTIONS[:-1] if module == "builtins" else [_imported(module)]
    stock = [getattr(each, name, None) for each in _FUNCTIONS]
    found = [getattr(home, name) for home in homes if hasattr(home, name)]
    is_stock = all(each in stock and not isinstance(each, type) for each in found)
    return bool(found) and is_stock and name not in _LOOK_UPS and not name.startswith("_")


def _is_allowed_class(saved: dict[str, Any]) -> bool:
    registered = saved.get("registered_name", saved["class_name"])
    if isinstance(registered, str) and keras.saving.get_registered_object(registered) is not None:
        return True
    found = getattr(_imported(saved["module"]), str(saved["class_name"]), None)
    if not isinstance(found, type) or issubclass(found, keras.layers.Lambda):
        return False
    return found.__module__.startswith(_HOMES)


def _imported(module: Any) -> ModuleType | None:
    """A file never makes us import anything."""
    return sys.modules.get(module) if str(module).startswith("keras") else None


def _unknown(name: Any) -> str:
    return (
        f"names {quote(name)}, which is neither a stock part of a network in this Keras nor "
        "registered by this program with `keras.saving.register_keras_serializable`"
    )
