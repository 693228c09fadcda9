"""Keep Keras models accurate when their data shifts."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from . import backend  # noqa: F401 - first, so that another backend gets a clear error

# isort: split
from . import layers
from .adaptation import (
    ClassStatistics,
    StreamAdapter,
    calibrate,
    class_statistics,
    make_adaptive,
    predict_by_group,
)
from .models.distributed_model import DistributedModel
from .models.diw_model import DIWModel
from .models.fisher_model import FisherModel
from .models.merging import merge
from .models.widening import add_classes
from .tabular import TabularModel

if TYPE_CHECKING:
    from . import data, diagnostics, networks, weighting

__version__ = "0.1.0"

__all__ = [
    "ClassStatistics",
    "DIWModel",
    "DistributedModel",
    "FisherModel",
    "StreamAdapter",
    "TabularModel",
    "add_classes",
    "calibrate",
    "class_statistics",
    "data",
    "diagnostics",
    "layers",
    "make_adaptive",
    "merge",
    "networks",
    "predict_by_group",
    "weighting",
]


def __getattr__(name: str) -> ModuleType:
    """Import the subpackages that no saved model needs when they are first used."""
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
