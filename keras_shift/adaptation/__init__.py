"""Adapting a trained model to a new subject, sensor or corruption, without labels."""

from .by_group import predict_by_group
from .calibration import calibrate
from .class_aware.reference import ClassStatistics
from .class_aware.stream import StreamAdapter
from .class_aware.summarising import class_statistics
from .conversion import make_adaptive

__all__ = [
    "ClassStatistics",
    "StreamAdapter",
    "calibrate",
    "class_statistics",
    "make_adaptive",
    "predict_by_group",
]
