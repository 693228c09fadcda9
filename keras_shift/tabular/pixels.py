"""Giving a network the range, channels and size of picture that it was made for."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers, ops

from ..data import Coding, DataError, Dataset, Scaler
from ..text import listing
from ..wording import option
from .nesting import in_order


class Range(NamedTuple):
    """What red, green and blue from 0 to 1 are multiplied by, and what is then added."""

    scale: Sequence[float]
    offset: Sequence[float]
    is_blue_first: bool = False


RANGES = {
    "unit": Range([1.0], [0.0]),
    "bytes": Range([255.0], [0.0]),
    "signed": Range([2.0], [-1.0]),
    "torch": Range(
        [1 / 0.229, 1 / 0.224, 1 / 0.225], [-0.485 / 0.229, -0.456 / 0.224, -0.406 / 0.225]
    ),
    "caffe": Range([255.0], [-123.68, -116.779, -103.939], is_blue_first=True),
}
STANDARD = "standard"  # the first site's mean and spread, which the coding applies

# The families of `keras.applications`, by their models' names, when they do not rescale inside.
_FAMILIES = {
    r"resnet(50|101|152)v2|mobilenet(v\d.*|_\d.*)|efficientnetv2-\w+": "signed",
    r"xception|inception_(resnet_)?v\d|nasnet(_\w+)?": "signed",
    r"resnet(50|101|152)|vgg1[69]": "caffe",
    r"densenet\d*|convnext_\w+": "torch",
}
_GREY = (0.299, 0.587, 0.114)
_BEYOND_UNIT = 1.5  # resizing can overshoot 1 a little


@keras.saving.register_keras_serializable(package="keras_shift")
class Pixels(keras.Layer):
    """Turns pictures from 0 to 1 into the `shape` and the `Range` that a network takes."""

    def __init__(
        self,
        shape: Sequence[int],
        scale: Sequence[float],
        offset: Sequence[float],
        is_blue_first: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.shape, self.is_blue_first = tuple(shape), is_blue_first
        self.scale, self.offset = tuple(scale), tuple(offset)

    def call(self, x: Any) -> Any:
        height, width, channels = self.shape
        if tuple(x.shape[1:3]) != (height, width):
            x = ops.image.resize(x, (height, width), data_format="channels_last")
            x = ops.cast(x, self.compute_dtype)
        if (x.shape[-1], channels) == (1, 3):
            x = ops.concatenate([x] * 3, axis=-1)
        elif (x.shape[-1], channels) == (3, 1):
            x = ops.sum(x * ops.array(_GREY, x.dtype), axis=-1, keepdims=True)
        x = x * ops.array(self.scale, x.dtype) + ops.array(self.offset, x.dtype)
        return ops.flip(x, axis=-1) if self.is_blue_first else x

    def compute_output_shape(self, input_shape: Sequence[int | None]) -> tuple[int | None, ...]:
        return (input_shape[0], *self.shape)

    def get_config(self) -> dict[str, Any]:
        names = ("shape", "scale", "offset", "is_blue_first")
        return super().get_config() | {name: getattr(self, name) for name in names}


def check(pixels: str | None, coding: Coding) -> None:
    """Refuses an unknown range, and any range for data that is no pictures."""
    if pixels not in (None, STANDARD, *RANGES):
        raise ValueError(
            f"{option('pixels')} must be one of {listing([*RANGES, STANDARD])}. "
            f"Received: {pixels!r}"
        )
    if pixels is not None and len(coding.shape) != 3:
        raise ValueError(f"{option('pixels')} is for pictures, and these are none. Leave it out.")


def expected_by(network: keras.Model) -> str | None:
    """The range that a network's first layers or its family call for, if either tells."""
    inner = in_order(network)
    for layer in inner:
        if isinstance(layer, layers.Rescaling):
            return "bytes" if np.max(layer.scale) < 0.1 else "unit"
        if isinstance(layer, layers.Normalization) and layer.built:
            mean = float(np.max(layer.mean))
            if mean > 0.1:  # or it was adapted to standardised pixels
                return "bytes" if mean > _BEYOND_UNIT else "unit"
        if hasattr(layer, "kernel"):
            break
    # Some of `ks.networks` have a family's name too. They end in `logits`, and take any range.
    models = [each for each in inner if isinstance(each, keras.Model) and each.layers]
    names = [each.name.lower() for each in models if each.layers[-1].name != "logits"]
    found = (kind for name in names for key, kind in _FAMILIES.items() if re.fullmatch(key, name))
    return next(found, None)


def shape_for(network: keras.Model, shape: Sequence[int]) -> tuple[int, ...]:
    """The shape of picture that a network takes. Where it takes any, that is `shape`."""
    inputs = keras.tree.flatten(getattr(network, "inputs", None) or [])
    if len(inputs) != 1 or len(inputs[0].shape) != 4:
        return tuple(shape)
    return tuple(own or given for own, given in zip(inputs[0].shape[1:], shape, strict=True))


def converter(shape: Sequence[int], wanted: Sequence[int], values: Range) -> Pixels:
    """The layer from pictures of `shape` to those that are `wanted`."""
    if shape[2] != wanted[2] and {shape[2], wanted[2]} != {1, 3}:
        raise ValueError(
            f"The network takes {wanted[2]} channels, and these pictures have {shape[2]}. Only "
            "grey and colour are converted, so give a network that takes these."
        )
    if len(values.offset) not in (1, wanted[2]):
        raise ValueError(
            f"That range of pixels is for colour, and the network takes {wanted[2]} channels. "
            f"Give another with {option('pixels')}."
        )
    return Pixels(wanted, *values, name="pixels")


def unscaled(coding: Coding, dataset: Dataset) -> Coding:
    """The coding that passes these pictures on from 0 to 1, whatever their mean and spread."""
    least, most = float(np.nanmin(dataset.x)), float(np.nanmax(dataset.x))
    if least < 1 - _BEYOND_UNIT or most > 256:
        raise DataError(
            f"The pixels of {dataset.name} run from {least:.3g} to {most:.3g}, so their range is "
            f"unknown. Store them from 0 to 1 or 255, or give {option('pixels', STANDARD)}."
        )
    channels, white = coding.shape[-1], 255.0 if most > _BEYOND_UNIT else 1.0
    config = coding.scaler.get_config() | {"mean": [0.0] * channels, "scale": [white] * channels}
    return replace(coding, scaler=Scaler.from_config(config))


def fed(
    network: keras.Model, coding: Coding, dataset: Dataset, pixels: str | None
) -> tuple[keras.Model, Coding]:
    """A user's network behind the conversion that it needs, if any, and the coding for that."""
    if len(coding.shape) != 3:
        return network, coding
    pixels, wanted = pixels or expected_by(network) or STANDARD, shape_for(network, coding.shape)
    if pixels == STANDARD and wanted == coding.shape:
        return network, coding
    inputs = keras.Input(coding.shape)
    x = converter(coding.shape, wanted, RANGES.get(pixels, RANGES["unit"]))(inputs)
    coding = coding if pixels == STANDARD else unscaled(coding, dataset)
    return keras.Model(inputs, network(x)), coding
