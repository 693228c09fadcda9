"""VGG-19 (Simonyan and Zisserman 2014)."""

from collections.abc import Sequence

import keras
from keras import layers

from . import parts
from .parts import Normalization, convolve, scaled


def vgg19(
    input_shape: Sequence[int | None],
    classes: int,
    *,
    normalization: Normalization = "batch",
    width: float = 1.0,
) -> keras.Model:
    """VGG-19 for small images: 16 normalized convolutions in five pooled stages, one Dense layer.

    Pooling rounds odd sizes up, so 28-pixel images reach the last stage at 2×2, as 32-pixel ones
    do. Instance statistics need that much: images of more than 16 pixels a side.

    Args:
        input_shape: `(height, width, channels)`.
        classes: The number of logits.
        normalization: A name in `NORMALIZATIONS`, None, or a function that returns a new layer.
        width: Multiplies the number of filters. At 1 there are 512 penultimate features.

    Example:
        >>> import keras_shift as ks
        >>> network = ks.networks.vgg19((28, 28, 1), 10, width=0.125)
        >>> network.get_layer("features").output.shape
        (None, 64)
    """
    norm = parts.normalizer(normalization)
    x = inputs = parts.image_input(input_shape)
    for filters, depth in ((64, 2), (128, 2), (256, 4), (512, 4), (512, 4)):
        for _ in range(depth):
            x = layers.ReLU()(convolve(x, scaled(filters, width), 3, norm))
        x = layers.MaxPooling2D(padding="same", data_format="channels_last")(x)
    return parts.pool_and_classify(inputs, x, classes, "vgg19")
