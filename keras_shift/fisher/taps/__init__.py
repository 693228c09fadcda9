"""Per-example gradients from one ordinary backward pass.

A backward pass sums the weights' gradients over the batch, but not the gradients of the layers'
outputs. For common layers, a *tap* records the input and the output, from which each example's
gradient follows (Goodfellow 2015). Weights without a tap need one backward pass per example.
"""

from collections.abc import Sequence

import keras
from keras import layers

from ...compat import internals
from ...layers import AdaptiveNormalization
from .convolution import ConvolutionTap, DepthwiseTap, SeparableTap
from .dense import DenseTap
from .einsum import EinsumTap
from .embedding import EmbeddingTap
from .normalization import NormalizationTap, RMSNormalizationTap
from .tap import Call, Matrix, Tap

__all__ = ["Call", "Matrix", "Tap", "candidate_taps"]

_KINDS: dict[type[Tap], tuple[type[keras.Layer], ...]] = {
    DenseTap: (layers.Dense,),
    EinsumTap: (layers.EinsumDense,),
    EmbeddingTap: (layers.Embedding,),
    ConvolutionTap: (layers.Conv1D, layers.Conv2D, layers.Conv3D),
    DepthwiseTap: (layers.DepthwiseConv1D, layers.DepthwiseConv2D),
    SeparableTap: (layers.SeparableConv1D, layers.SeparableConv2D),
    RMSNormalizationTap: (layers.RMSNormalization,),
    NormalizationTap: (
        layers.BatchNormalization,
        layers.LayerNormalization,
        layers.GroupNormalization,
        AdaptiveNormalization,
    ),
}


def candidate_taps(network: keras.Layer, weights: Sequence[keras.Variable]) -> list[Tap]:
    """A tap for each layer that owns some of `weights` and, by its type alone, can have one."""
    wanted = {id(weight) for weight in weights}
    taps = (
        tap(layer, wanted)
        for layer in internals.all_layers(network)
        for tap, kinds in _KINDS.items()
        if _is_stock(layer, kinds) and layer.built and not layer.quantization_mode
    )
    return [tap for tap in taps if tap.weights]


def _is_stock(layer: keras.Layer, kinds: tuple[type, ...]) -> bool:
    """Whether `layer` is one of `kinds`, or a subclass that computes in the same way."""
    return any(
        isinstance(layer, kind)
        and all(
            getattr(type(layer), name, None) is getattr(kind, name, None)
            for name in ("call", "convolution_op", "kernel", "embeddings")
        )
        for kind in kinds
    )
