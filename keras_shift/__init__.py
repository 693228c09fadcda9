"""Keep Keras models accurate when their data shifts.

For training data in fragments (sites, months, devices) that cannot be pooled:
    `FisherModel` trains on one after another without forgetting, `merge` joins models that trained
    at the same time, and `add_classes` makes room for new classes. `TabularModel` also reads files.

For a trained model that meets a new subject, sensor or camera, with no labels:
    `class_statistics` records a reference after training. With it, `calibrate` adapts to one
    condition, `predict_by_group` to several, and `StreamAdapter` to rows as they arrive.

For training towards a sample of the target:
    `weighting` estimates a weight for each row, and `DIWModel` also discounts wrong labels.

`diagnostics` tests for shift, `data` reads and cuts datasets, and `networks` has ready-made
networks. Import this package before you load a saved model that uses its classes.
"""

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
