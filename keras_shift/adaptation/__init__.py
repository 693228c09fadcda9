"""Adapting a trained model to a new subject, sensor or corruption, without labels."""

from .by_group import predict_by_group
from .calibration import calibrate
from .conversion import make_adaptive

__all__ = ["calibrate", "make_adaptive", "predict_by_group"]
