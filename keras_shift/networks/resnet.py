"""Residual networks (He et al. 2016)."""

from collections.abc import Sequence

import keras
from keras import KerasTensor, layers

from . import parts
from .parts import LayerFactory, Normalization, convolve, scaled


def resnet50(
    input_shape: Sequence[int | None],
    classes: int,
    *,
    normalization: Normalization = "batch",
    width: float = 1.0,
) -> keras.Model:
    """ResNet-50 for small images: a 3×3 stem with no stride or pooling, then 16 bottlenecks.

    Args:
        input_shape: `(height, width, channels)`.
        classes: The number of logits.
        normalization: A name in `NORMALIZATIONS`, None, or a function that returns a new layer.
        width: Multiplies the number of filters. At 1 there are 2,048 penultimate features.

    Example:
        >>> import keras_shift as ks
        >>> network = ks.networks.resnet50((32, 32, 3), 10, width=0.125)
        >>> network.get_layer("features").output.shape
        (None, 256)
    """
    norm = parts.normalizer(normalization)
    inputs = parts.image_input(input_shape)
    x = layers.ReLU()(convolve(inputs, scaled(64, width), 3, norm))
    for filters, blocks, strides in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for block in range(blocks):
            x = _bottleneck(x, scaled(filters, width), strides if block == 0 else 1, norm)
    return parts.pool_and_classify(inputs, x, classes, "resnet50")


def small_resnet(
    input_shape: Sequence[int | None],
    classes: int,
    *,
    normalization: Normalization = "batch",
    width: float = 1.0,
) -> keras.Model:
    """A ResNet that learns CIFAR-10 in minutes on one core: a strided stem and three blocks.

    Args:
        input_shape: `(height, width, channels)`.
        classes: The number of logits.
        normalization: A name in `NORMALIZATIONS`, None, or a function that returns a new layer.
        width: Multiplies the number of filters, which are 32, 48, 48 and 96 at 1.

    Example:
        >>> import keras_shift as ks
        >>> ks.networks.small_resnet((32, 32, 3), 10, normalization="instance").output_shape
        (None, 10)
    """
    norm = parts.normalizer(normalization)
    inputs = parts.image_input(input_shape)
    x = layers.ReLU()(convolve(inputs, scaled(32, width), 3, norm, strides=2))
    for filters, strides in ((48, 2), (48, 1), (96, 2)):
        x = _basic_block(x, scaled(filters, width), strides, norm)
    return parts.pool_and_classify(inputs, x, classes, "small_resnet")


def _basic_block(
    x: KerasTensor, filters: int, strides: int, norm: LayerFactory | None
) -> KerasTensor:
    branch = layers.ReLU()(convolve(x, filters, 3, norm, strides))
    return _join(x, convolve(branch, filters, 3, norm), strides, norm)


def _bottleneck(
    x: KerasTensor, filters: int, strides: int, norm: LayerFactory | None
) -> KerasTensor:
    branch = layers.ReLU()(convolve(x, filters, 1, norm))
    branch = layers.ReLU()(convolve(branch, filters, 3, norm, strides))
    return _join(x, convolve(branch, 4 * filters, 1, norm), strides, norm)


def _join(
    shortcut: KerasTensor, branch: KerasTensor, strides: int, norm: LayerFactory | None
) -> KerasTensor:
    if strides != 1 or shortcut.shape[-1] != branch.shape[-1]:
        shortcut = convolve(shortcut, branch.shape[-1], 1, norm, strides)
    return layers.ReLU()(layers.Add()([shortcut, branch]))
