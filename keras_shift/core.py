"""The package's top-level names. Importing them starts Keras, and registers the saved classes."""

from . import backend  # noqa: F401 - first, so that another backend gets a clear error

# isort: split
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
    "make_adaptive",
    "merge",
    "predict_by_group",
]
