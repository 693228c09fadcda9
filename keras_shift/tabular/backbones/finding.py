"""From what a user names to a pretrained network, and what must come before it."""

import os
from pathlib import Path
from typing import NamedTuple, TypeAlias

import keras
import numpy as np

from ...compat.copying import Copier, is_graph
from ...data import Coding
from ...text import quote, suggestion
from ...wording import option
from ..pixels import Range
from ..storage import cause, keras_hub, load_network

Named: TypeAlias = str | os.PathLike[str] | keras.Model

PICTURES = "hf://timm/resnet18.a1_in1k"
TEXT = "hf://sentence-transformers/all-MiniLM-L6-v2"
_SMALLEST_SIDE = 96  # networks for ImageNet shrink a picture 32-fold
_MOST_TOKENS = 256


class Backbone(NamedTuple):
    """A pretrained network.

    Attributes:
        name: What the model's file calls it. It holds no folder of the user's.
        network: Gives features, as a vector, a sequence or a map.
        shape: The shape of picture to give it, where it takes several.
        pixels: The range that its preset states.
        tokenizer: Turns strings into its inputs, unless it takes strings itself.
    """

    name: str
    network: keras.Model
    shape: tuple[int, ...] = ()
    pixels: Range | None = None
    tokenizer: keras.Layer | None = None


def find(named: Named, coding: Coding) -> Backbone:
    """A Keras model, a `.keras` file, a name in `keras.applications` or a KerasHub preset."""
    if isinstance(named, keras.Model):
        return Backbone(named.name, _without_top(Copier()(named)), coding.shape)
    name = os.fspath(named)
    if name.endswith(".keras"):
        return Backbone(Path(name).name, _without_top(_opened(Path(name))), coding.shape)
    applications = {each.lower(): each for each in dir(keras.applications) if each[0].isupper()}
    if name.lower() in applications:
        return _application(applications[name.lower()], coding)
    if "://" in name or "_" in name or Path(name).is_dir():
        return _preset(name, coding)
    raise ValueError(
        f"{option('backbone')} takes a .keras file, a name in keras.applications or a KerasHub "
        f"preset, and {quote(name)} is none.{suggestion(name, list(applications.values()))} "
        f"Try {TEXT if coding.texts else PICTURES}."
    )


def _opened(path: Path) -> keras.Model:
    if not path.is_file():
        raise ValueError(f"{option('backbone')}: there is no file {path}.")
    network = load_network(path)
    if hasattr(network, "coding"):
        raise ValueError(f"{path} is a whole model, and no backbone. Go on training it instead.")
    return network


def _without_top(network: keras.Model) -> keras.Model:
    """A classifier's probabilities say far less than the features that they come from."""
    if not is_graph(network) or not network.built:
        raise ValueError(
            "A backbone must be a Functional or Sequential model that begins with a `keras.Input`."
        )
    last = network.layers[-1]
    if not isinstance(last, keras.layers.Dense) or last.activation is not keras.activations.softmax:
        return network
    if isinstance(network, keras.Sequential):
        network.pop()
        return network
    return keras.Model(network.input, last.input, name=network.name)


def _enlarged(coding: Coding) -> tuple[int, int, int]:
    factor = max(_SMALLEST_SIDE / min(coding.shape[:2]), 1)
    return round(coding.shape[0] * factor), round(coding.shape[1] * factor), 3


def _application(name: str, coding: Coding) -> Backbone:
    if coding.texts:
        raise ValueError(f"{name} is for pictures. For text, try {option('backbone', TEXT)}.")
    shape = _enlarged(coding)
    try:
        network = getattr(keras.applications, name)(include_top=False, input_shape=shape)
    except Exception as error:  # Keras reports a failed download as a plain Exception
        raise ValueError(
            f"Keras could not make {name} with its ImageNet weights: {cause(error)} Without a "
            "connection, save it as a .keras file elsewhere, and give that."
        ) from error
    return Backbone(name, network, shape)


def _preset(preset: str, coding: Coding) -> Backbone:
    hub, name = keras_hub(f"The preset {quote(preset)}"), preset
    if Path(preset).is_dir():
        name = Path(preset).absolute().name
    try:
        if coding.texts:
            tokenizer = hub.models.TextClassifierPreprocessor.from_preset(preset)
            tokenizer.sequence_length = min(tokenizer.sequence_length, _MOST_TOKENS)
        else:
            converter = hub.layers.ImageConverter.from_preset(preset)
        network = hub.models.Backbone.from_preset(preset)
    except Exception as error:  # each hub's client has errors of its own
        kind, example = ("text", TEXT) if coding.texts else ("pictures", PICTURES)
        raise ValueError(
            f"KerasHub could not load {quote(preset)} as a backbone for {kind}: {cause(error)} "
            f"Check the name and the connection. One that suits is {example}."
        ) from error
    if coding.texts:
        return Backbone(name, network, tokenizer=tokenizer)
    scale = 255 * np.ravel(1.0 if converter.scale is None else converter.scale)
    offset = np.ravel(0.0 if converter.offset is None else converter.offset)
    return Backbone(name, network, _enlarged(coding), Range(scale.tolist(), offset.tolist()))
