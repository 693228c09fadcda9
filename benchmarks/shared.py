"""The library's files of plain helpers, loaded without the library.

`import keras_shift.text` would first run the package's `__init__`, which imports TensorFlow.
"""

import importlib.machinery
import importlib.util
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["files", "text"]


def _alone(name: str) -> ModuleType:
    package = importlib.util.find_spec("keras_shift")
    assert package is not None
    spec = importlib.machinery.PathFinder.find_spec(name, package.submodule_search_locations)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    from keras_shift import files, text
else:
    files, text = _alone("files"), _alone("text")
