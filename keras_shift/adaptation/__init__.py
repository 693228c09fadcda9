"""Adapting a trained model to a new subject, sensor or corruption, without labels."""

from keras_shift.adaptation._calibrate import calibrate
from keras_shift.adaptation._make_adaptive import make_adaptive
from keras_shift.adaptation._predict_by_group import predict_by_group

__all__ = ["calibrate", "make_adaptive", "predict_by_group"]
