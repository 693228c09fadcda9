"""Keep Keras models accurate when their data shifts."""

import importlib
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "DistributedModel": "models.distributed_model",
    "FisherModel": "models.fisher_model",
    "DIWModel": "models.diw_model",
    "make_adaptive": "adaptation",
    "calibrate": "adaptation",
    "predict_by_group": "adaptation",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in ("data", "diagnostics", "layers", "networks", "weighting"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
