"""A whole network around a backbone: preprocessing, the backbone, pooling and a linear head."""

import warnings
from typing import Any

import keras
from keras import KerasTensor, layers

from ...data import Coding, Dataset, DataWarning
from ...wording import option
from .. import defaults, pixels
from .finding import PICTURES, TEXT, Backbone
from .pretrained import Pretrained
from .text_layers import BesideText, MeanOfTokens, Text, Tokens

FEATURES = "features"  # the layer that gives the head its inputs
_TEXT, _BESIDE = "text", "beside_text"


def check_suits(coding: Coding, has_backbone: bool) -> None:
    """Text needs a backbone, and a backbone needs text or pictures."""
    if coding.texts and not has_backbone:
        raise ValueError(f"Text needs a pretrained network, such as {option('backbone', TEXT)}.")
    if has_backbone and not coding.texts and len(coding.shape) != 3:
        raise ValueError(
            "A backbone reads pictures or text. Name the column of text with "
            f"{option('text')}, or leave {option('backbone')} out."
        )


def around(
    backbone: Backbone, coding: Coding, dataset: Dataset, pixel_range: str | None, seed: int
) -> tuple[keras.Model, Coding]:
    """The network, which takes `coding.scale(x)` as any other does, and the coding for it."""
    inputs = keras.Input(coding.shape)
    if coding.texts:
        x = _of_table(backbone, coding, inputs)
    else:
        x = _of_pictures(backbone, inputs, pixel_range)
        coding = coding if pixel_range == pixels.STANDARD else pixels.unscaled(coding, dataset)
    x = layers.Identity(name=FEATURES, dtype="float32")(x)
    head = defaults.head(defaults.outputs(coding), keras.initializers.GlorotUniform(seed))
    return keras.Model(inputs, head(x), name=defaults.ON_BACKBONE), coding


def _of_pictures(backbone: Backbone, inputs: KerasTensor, named: str | None) -> KerasTensor:
    network = backbone.network
    if [len(each.shape) for each in network.inputs] != [4]:
        raise ValueError(
            f"The backbone {backbone.name} does not take pictures. One that does is {PICTURES}."
        )
    values = None if named else backbone.pixels
    named = named or pixels.expected_by(network)
    if values is None and named is None:
        warnings.warn(
            f"Nothing in {backbone.name} says which pixels it takes, so it gets them from 0 to 1. "
            f"{option('pixels')} names the range.",
            DataWarning,
            stacklevel=4,
        )
    values = values or pixels.RANGES.get(named or "unit", pixels.RANGES["unit"])
    x = pixels.converter(inputs.shape[1:], pixels.shape_for(network, backbone.shape), values)(
        inputs
    )
    return _pooled(backbone, Pretrained(network)(_as_taken(network, x)))


def _of_table(backbone: Backbone, coding: Coding, inputs: KerasTensor) -> KerasTensor:
    network, splitting = backbone.network, splitters(coding)
    x = splitting[_TEXT](inputs)
    if backbone.tokenizer is not None:
        tokens = Tokens(backbone.tokenizer, sorted({*network.input, "padding_mask"}))(x)
        outputs = Pretrained(network)({name: tokens[name] for name in network.input})
        x = _pooled(backbone, outputs, tokens["padding_mask"])
    elif [each.dtype for each in network.inputs] == ["string"]:
        x = keras.ops.expand_dims(x, 1) if len(network.inputs[0].shape) == 2 else x
        x = _pooled(backbone, Pretrained(network)(_as_taken(network, x)))
    else:
        raise ValueError(
            f"The backbone {backbone.name} does not take strings. Give one that begins with its "
            f"tokenizer, such as a TextVectorization layer, or a preset such as {TEXT}."
        )
    if _BESIDE not in splitting:
        return x
    return layers.Concatenate(dtype="float32")([x, splitting[_BESIDE](inputs)])


def splitters(coding: Coding) -> dict[str, keras.Layer]:
    """New layers, by name, that take a row's text and any other inputs that it has."""
    places = zip(coding.columns, coding.starts, strict=True)
    starts = [start for column, start in places if column.is_text]
    found: dict[str, keras.Layer] = {_TEXT: Text(starts, name=_TEXT)}
    if beside_text(coding):
        found[_BESIDE] = BesideText(starts, name=_BESIDE, dtype="float32")
    return found


def beside_text(coding: Coding) -> list[int]:
    """The places of the inputs that are no text. They come last among the head's."""
    is_text = [column.is_text for column in coding.columns for _ in column.feature_names]
    return [at for at, skip in enumerate(is_text + [False] * len(coding.flags)) if not skip]


def _as_taken(network: keras.Model, x: KerasTensor) -> Any:
    """A lone input, in the list or under the name that the network has it."""
    if isinstance(network, keras.Sequential):
        return x
    return keras.tree.pack_sequence_as(network.input, [x])


def _pooled(backbone: Backbone, outputs: Any, present: KerasTensor | None = None) -> KerasTensor:
    if isinstance(outputs, dict) and "sequence_output" in outputs:
        outputs = outputs["sequence_output"]
    x, *more = keras.tree.flatten(outputs)
    if more or len(x.shape) not in (2, 3, 4):
        raise ValueError(
            f"The backbone {backbone.name} must have one output: a vector, a sequence or a map "
            "of features."
        )
    if len(x.shape) == 4:
        return layers.GlobalAveragePooling2D("channels_last")(x)
    return MeanOfTokens()(x, present) if len(x.shape) == 3 else x
