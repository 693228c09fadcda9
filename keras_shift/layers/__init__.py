"""Layers that follow the data as it shifts."""

from .adaptive_normalization import AdaptiveNormalization

__all__ = ["AdaptiveNormalization"]
