"""Small networks: the two of the C³ paper, and a quick one with normalization layers."""

from collections.abc import Sequence

import keras
from keras import layers

from ..arguments import check_count
from . import parts
from .parts import Normalization


def lenet(
    input_shape: Sequence[int],
    classes: int,
    *,
    padded: bool = False,
    normalization: Normalization = None,
    width: float = 1.0,
) -> keras.Model:
    """LeNet: 5×5 convolutions of 6 and 16 filters, each max-pooled, then 120 and 84 ReLU units.

    Args:
        input_shape: `(height, width, channels)`, at least 16 pixels a side (12 if `padded`).
        classes: The number of logits.
        padded: Pad the first convolution by 2 pixels, as Fang et al. (2020) do.
        normalization: What follows each convolution: a name in `NORMALIZATIONS`, None, or a
            function that returns a new layer.
        width: Multiplies the number of filters and hidden units.

    Example:
        >>> import keras_shift as ks
        >>> ks.networks.lenet((28, 28, 1), 10, padded=True).count_params()
        61706
    """
    norm = parts.normalizer(normalization)
    x = inputs = parts.image_input(input_shape, any_size=False)
    smallest = 12 if padded else 16
    if min(input_shape[:2]) < smallest:
        raise ValueError(
            f"LeNet needs images of at least {smallest} pixels a side; `small_resnet` takes any "
            f"size. Received: input_shape={input_shape!r}"
        )
    for filters, padding in ((6, "same" if padded else "valid"), (16, "valid")):
        x = layers.Conv2D(
            parts.scaled(filters, width),
            5,
            padding=padding,
            data_format="channels_last",
            use_bias=norm is None,
        )(x)
        # ReLU and max-pooling commute, and this order gives ReLU a quarter of the work.
        x = layers.MaxPooling2D(data_format="channels_last")(parts.normalize(x, norm))
        x = layers.ReLU()(x)
    x = layers.Flatten(data_format="channels_last")(x)
    x = layers.Dense(parts.scaled(120, width), activation="relu")(x)
    x = layers.Dense(parts.scaled(84, width), activation="relu", name="features")(x)
    return parts.classify(inputs, x, classes, "lenet")


def convnet(
    input_shape: Sequence[int], classes: int, *, normalization: Normalization = "batch"
) -> keras.Model:
    """Two normalized 3×3 convolutions of stride 2, with 16 and 32 filters: quick on a CPU.

    Args:
        input_shape: `(height, width, channels)`.
        classes: The number of logits.
        normalization: What follows each convolution: a name in `NORMALIZATIONS`, None, or a
            function that returns a new layer.

    Example:
        >>> import keras_shift as ks
        >>> ks.networks.convnet((28, 28, 1), 10).count_params()
        20634
    """
    norm = parts.normalizer(normalization)
    x = inputs = parts.image_input(input_shape, any_size=False)
    for filters in (16, 32):
        x = layers.ReLU()(parts.convolve(x, filters, 3, norm, strides=2))
    features = layers.Flatten(data_format="channels_last", name="features")(x)
    return parts.classify(inputs, features, classes, "convnet")


def mlp(
    input_shape: int | Sequence[int],
    outputs: int,
    hidden: Sequence[int] = (4,),
    *,
    normalization: Normalization = None,
) -> keras.Model:
    """A multilayer perceptron with ReLU units. By default it has one hidden layer of 4 units.

    Args:
        input_shape: The number of features, or the shape of one example, which is flattened.
        outputs: The number of logits or regression outputs.
        hidden: The units of each hidden layer. Empty gives a linear model.
        normalization: What follows each hidden Dense layer: a name in `NORMALIZATIONS` other than
            the instance variants, None, or a function that returns a new layer.

    Example:
        >>> import keras_shift as ks
        >>> ks.networks.mlp(8, 2).count_params()
        46
    """
    norm = parts.normalizer(normalization)
    check_count("outputs", outputs)
    if not isinstance(hidden, Sequence):
        raise ValueError(
            f"`hidden` must list each layer's units, such as (4,). Received: hidden={hidden!r}"
        )
    x = inputs = parts.make_input(input_shape)
    if len(x.shape) > 2:
        x = layers.Flatten(data_format="channels_last")(x)
    for index, units in enumerate(hidden):
        check_count(f"hidden[{index}]", units)
        name = "features" if index == len(hidden) - 1 else None
        if norm is None:
            x = layers.Dense(int(units), activation="relu", name=name)(x)
        else:
            x = layers.ReLU(name=name)(norm()(layers.Dense(int(units), use_bias=False)(x)))
    return parts.classify(inputs, x, outputs, "mlp")
