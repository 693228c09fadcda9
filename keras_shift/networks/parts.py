"""What the architectures share: the choice of normalization, widths and argument checks."""

import functools
import math
from collections.abc import Callable, Sequence
from numbers import Integral, Real

import keras
from keras import KerasTensor, layers

from ..arguments import check_count
from ..layers import AdaptiveNormalization

LayerFactory = Callable[[], layers.Layer]
Normalization = str | LayerFactory | None

# Keras's default of 0.99 leaves the moving statistics far behind after a few hundred steps.
_MOMENTUM = 0.9

# name: (adaptive, averaging, statistic)
_VARIANTS = {
    "batch": (False, "batch", "mean_std"),
    "batch_mean_square": (False, "batch", "mean_square"),
    "instance": (True, "instance", "mean_std"),
    "instance_mean_square": (True, "instance", "mean_square"),
    "adaptive": (True, "batch", "mean_std"),
    "adaptive_mean_square": (True, "batch", "mean_square"),
}

NORMALIZATIONS = tuple(_VARIANTS)
"""The names of Be Like Water's six variants, in the order of its tables' columns."""


def normalizer(normalization: Normalization) -> LayerFactory | None:
    """Turn a `normalization` argument into a function that makes one new layer per call."""
    if normalization is None:
        return None
    if callable(normalization) and not isinstance(normalization, layers.Layer):
        return normalization
    if not isinstance(normalization, str) or normalization not in _VARIANTS:
        raise ValueError(
            f"`normalization` must be one of {NORMALIZATIONS}, None, or a function that returns a "
            "new layer on each call, such as `lambda: keras.layers.GroupNormalization(4)`. "
            f"Received: normalization={normalization!r}"
        )
    if normalization == "batch":
        return functools.partial(layers.BatchNormalization, momentum=_MOMENTUM)

    adaptive, averaging, statistic = _VARIANTS[normalization]
    return functools.partial(
        AdaptiveNormalization,
        adaptive=adaptive,
        averaging=averaging,
        statistic=statistic,
        momentum=_MOMENTUM,
    )


def normalize(x: KerasTensor, norm: LayerFactory | None) -> KerasTensor:
    """Apply a new normalization layer, if there is to be one."""
    return x if norm is None else norm()(x)


def convolve(
    x: KerasTensor, filters: int, size: int, norm: LayerFactory | None, strides: int = 1
) -> KerasTensor:
    """A padded 2-D convolution and its normalization, whose offset stands in for a bias."""
    x = layers.Conv2D(
        filters,
        size,
        strides=strides,
        padding="same",
        data_format="channels_last",
        use_bias=norm is None,
    )(x)
    return normalize(x, norm)


def classify(inputs: KerasTensor, features: KerasTensor, classes: int, name: str) -> keras.Model:
    """Finish a network with a Dense layer called "logits", in float32 under mixed precision."""
    check_count("classes", classes)
    dtype = keras.config.dtype_policy().variable_dtype
    logits = layers.Dense(int(classes), dtype=dtype, name="logits")(features)
    return keras.Model(inputs, logits, name=name)


def pool_and_classify(inputs: KerasTensor, x: KerasTensor, classes: int, name: str) -> keras.Model:
    """Average over the image into a layer called "features", then `classify`."""
    features = layers.GlobalAveragePooling2D(data_format="channels_last", name="features")(x)
    return classify(inputs, features, classes, name)


def scaled(filters: int, width: float) -> int:
    """`filters` times `width`, and at least 1."""
    if not isinstance(width, Real) or not 0 < width < math.inf:
        raise ValueError(f"`width` must be a positive number. Received: width={width!r}")
    return max(1, round(filters * width))


def make_input(
    input_shape: int | Sequence[int | None], axes: Sequence[str] | None = None, free: int = 0
) -> KerasTensor:
    """The input of a network.

    Args:
        input_shape: The shape of one example.
        axes: What its axes must be, or None for any rank.
        free: How many of the leading axes may be None.
    """
    sizes = tuple(input_shape) if isinstance(input_shape, Sequence) else (input_shape,)
    known = [size for axis, size in enumerate(sizes) if size is not None or axis >= free]
    right_rank = len(sizes) > 0 if axes is None else len(sizes) == len(axes)
    if not right_rank or not all(isinstance(size, Integral) and size > 0 for size in known):
        layout = "" if axes is None else f" ({', '.join(axes)})"
        raise ValueError(
            f"`input_shape` must be the shape of one example{layout} in positive integers, "
            f"without the batch axis. Received: input_shape={input_shape!r}"
        )
    return keras.Input(tuple(None if size is None else int(size) for size in sizes))


def image_input(input_shape: Sequence[int | None], any_size: bool = True) -> KerasTensor:
    """The input of an image network; with `any_size`, height and width may be None."""
    return make_input(input_shape, ("height", "width", "channels"), free=2 if any_size else 0)
