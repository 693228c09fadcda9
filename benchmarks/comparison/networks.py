"""What `--network` may name: hidden widths, one of our networks, or the user's own."""

import hashlib
import importlib
import inspect
import re
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..text import shortened

if TYPE_CHECKING:
    import keras

IMAGE_NETWORKS = ("convnet", "lenet", "small_resnet", "vgg19", "resnet50", "densenet121")
HELP = (
    f"hidden widths such as 100-100, linear, {', '.join(IMAGE_NETWORKS)}, "
    "FILE.keras or MODULE:FUNCTION"
)

Shape = tuple[int, ...]


def network_named(text: str) -> str:
    """A network's name as a run's settings spell it."""
    if is_users(text):
        return text
    name = text.lower().replace(",", "-")
    if name in ("linear", *IMAGE_NETWORKS) or re.fullmatch(r"[1-9][0-9]*(-[1-9][0-9]*)*", name):
        return name
    raise ValueError(f"a network is {HELP}; received {text!r}")


def is_users(network: str) -> bool:
    return is_file(network) or re.fullmatch(r".+:\w+", network) is not None


def is_file(network: str) -> bool:
    return network.endswith(".keras")


def hidden_widths(network: str) -> Shape | None:
    """The widths of our dense network's hidden layers, or `None` for any other network."""
    if network in IMAGE_NETWORKS or is_users(network):
        return None
    return () if network == "linear" else tuple(map(int, network.split("-")))


def checksum(network: str) -> str | None:
    """A digest of the file that defines a user's network, so that an edit makes new runs."""
    if not is_users(network):
        return None
    if is_file(network):
        source = _existing(network)
    else:
        function = inspect.unwrap(_function(network))
        source = Path(inspect.getfile(getattr(function, "func", function)))
    with source.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def build(network: str, shape: Shape, outputs: int, normalization: Any = None) -> "keras.Model":
    """A network that gives a logit for each class, or with one output, a regression's value.

    A file's network keeps its weights. `normalization` is for our own networks alone.
    Raises `ValueError` for a network that cannot be had, or does not fit the data.
    """
    import keras_shift as ks

    if is_users(network):
        return _fitted(_users(network, shape, outputs), network, shape, outputs)
    options = {"normalization": normalization} if normalization else {}
    if (hidden := hidden_widths(network)) is not None:
        return ks.networks.mlp(shape, outputs, hidden=hidden, **options)
    if len(shape) != 3:
        raise ValueError(f"{network} is for images. Give --network hidden widths, such as 100-100.")
    if network == "convnet":
        return _convnet(shape, outputs, normalization)
    return getattr(ks.networks, network)(shape, outputs, **options)


def _convnet(shape: Shape, outputs: int, normalization: Any) -> "keras.Model":
    """Two convolutions of stride 2: the quickest network with normalization layers."""
    from keras import layers

    from keras_shift.networks import parts

    normalizer = parts.normalizer(normalization or "batch")
    x = inputs = parts.image_input(shape, any_size=False)
    for filters in (16, 32):
        x = layers.Conv2D(filters, 3, 2, "same", "channels_last", use_bias=False)(x)
        x = layers.ReLU()(parts.normalize(x, normalizer))
    return parts.classify(inputs, layers.Flatten("channels_last")(x), outputs, "convnet")


def _existing(name: str) -> Path:
    if not Path(name).is_file():
        raise ValueError(f"--network: there is no file {name}.")
    return Path(name)


def _function(network: str) -> Callable[..., Any]:
    module, _, name = network.rpartition(":")
    if "" not in sys.path:  # as for `python -m`: an installed command does not look here
        sys.path.append("")
    try:
        if module.endswith(".py"):
            names = runpy.run_path(module)
        else:
            names = vars(importlib.import_module(module))
    except Exception as error:  # the user's code may raise anything
        raise ValueError(f"--network: cannot import {module}: {_cause(error)}") from error
    if not callable(names.get(name)):
        raise ValueError(f"--network: {module} has no function {name}.")
    return names[name]


def _users(network: str, shape: Shape, outputs: int) -> "keras.Model":
    import keras

    import keras_shift as ks

    source: Any = _existing(network) if is_file(network) else _function(network)
    try:
        if is_file(network):
            model = keras.saving.load_model(source, compile=False, safe_mode=True)
        else:
            model = source(shape, outputs) if inspect.signature(source).parameters else source()
    except Exception as error:  # the user's code or file may raise anything
        remedy = (
            "For custom layers, give MODULE:FUNCTION, with a function that loads the file."
            if is_file(network)
            else "The function takes (input_shape, outputs), or no arguments."
        )
        raise ValueError(f"--network: {network} failed: {_cause(error)} {remedy}") from error
    if not isinstance(model, keras.Model):
        raise ValueError(f"--network: {network} gave a {type(model).__name__}, not a Keras model.")
    return model.network if isinstance(model, ks.DistributedModel) else model


def _fitted(model: "keras.Model", name: str, shape: Shape, outputs: int) -> "keras.Model":
    """The user's network, built, and without a last softmax or sigmoid: the loss applies it."""
    import keras

    from keras_shift.compat.copying import Copier

    probe = np.random.default_rng(0).normal(size=(8, *shape)).astype(np.float32)
    try:
        found = keras.tree.map_structure(lambda each: tuple(each.shape[1:]), model(probe))
    except Exception as error:  # the user's code may raise anything
        raise ValueError(
            f"--network: {name} does not take this data, whose rows have shape {shape} once they "
            f"are coded: {_cause(error)}"
        ) from error
    has_one_logit = outputs == 2 and found == (1,)
    if found != (outputs,) and not has_one_logit:
        raise ValueError(
            f"--network: {name} gives outputs of shape {found}, and this data needs ({outputs},)."
        )
    if not model.trainable_weights:
        raise ValueError(f"--network: {name} has no trainable weights. Unfreeze a layer.")
    # A function may build on layers that it keeps, which one run must not train for the next.
    model = model if is_file(name) else Copier()(model)
    if outputs == 1:
        return model
    last = model
    while isinstance(last, keras.Model) and last.layers:
        last = last.layers[-1]
    if getattr(last, "activation", None) in (keras.activations.softmax, keras.activations.sigmoid):
        last.activation = keras.activations.linear
    elif isinstance(last, keras.layers.Softmax) and last is model.layers[-1]:
        model = keras.Model(model.inputs[0], model.layers[-2].output)
    given = np.asarray(model(probe), float)
    if not has_one_logit and (given >= 0).all() and np.allclose(given.sum(axis=1), 1):
        raise ValueError(
            f"--network: {name} gives probabilities. End it in logits, or in a layer with "
            'activation="softmax".'
        )
    if has_one_logit:
        inputs = keras.Input(shape)
        return keras.Model(inputs, keras.ops.pad(model(inputs), ((0, 0), (1, 0))))
    return model


def _cause(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {shortened(first_line, 300)}"
