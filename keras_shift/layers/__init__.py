"""Layers that follow the data as it shifts."""

from keras_shift.layers.adaptive_normalization import AdaptiveNormalization

__all__ = ["AdaptiveNormalization"]
