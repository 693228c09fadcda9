"""DenseNet-121 (Huang et al. 2017)."""

from collections.abc import Sequence

import keras
from keras import KerasTensor, layers

from . import parts
from .parts import LayerFactory, Normalization


def densenet121(
    input_shape: Sequence[int | None],
    classes: int,
    *,
    normalization: Normalization = "batch",
    width: float = 1.0,
) -> keras.Model:
    """DenseNet-121 for small images: a 3×3 stem, then blocks of 6, 12, 24 and 16 bottlenecks.

    Args:
        input_shape: `(height, width, channels)`.
        classes: The number of logits.
        normalization: A name in `NORMALIZATIONS`, None, or a function that returns a new layer.
        width: Multiplies the growth rate of 32. At 1 there are 1,024 penultimate features.

    Example:
        >>> import keras_shift as ks
        >>> network = ks.networks.densenet121((32, 32, 3), 10, width=0.125)
        >>> network.get_layer("features").output.shape
        (None, 128)
    """
    norm = parts.normalizer(normalization)
    growth = parts.scaled(32, width)
    inputs = parts.image_input(input_shape)
    x = _convolution(2 * growth, 3, norm)(inputs)
    for stage, depth in enumerate((6, 12, 24, 16)):
        if stage > 0:
            x = _convolution(x.shape[-1] // 2, 1, norm)(_activate(x, norm))
            x = layers.AveragePooling2D(2, padding="same", data_format="channels_last")(x)
        for _ in range(depth):
            new = _convolution(4 * growth, 1, norm)(_activate(x, norm))
            new = _convolution(growth, 3, norm)(_activate(new, norm))
            x = layers.Concatenate()([x, new])
    return parts.pool_and_classify(inputs, _activate(x, norm), classes, "densenet121")


def _activate(x: KerasTensor, norm: LayerFactory | None) -> KerasTensor:
    return layers.ReLU()(parts.normalize(x, norm))


def _convolution(filters: int, size: int, norm: LayerFactory | None) -> layers.Conv2D:
    return layers.Conv2D(
        filters, size, padding="same", data_format="channels_last", use_bias=norm is None
    )
