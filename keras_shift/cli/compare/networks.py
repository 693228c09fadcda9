"""Building the network that `--network` names."""

import inspect
from typing import Any

import keras
import numpy as np

import keras_shift as ks
from keras_shift.compat.copying import Copier

from .network_names import (
    Shape,
    cause,
    hidden_widths,
    is_file,
    is_users,
    users_file,
    users_function,
)


def build(network: str, shape: Shape, outputs: int, normalization: Any = None) -> keras.Model:
    """A network that gives a logit for each class, or with one output, a regression's value.

    A file's network keeps its weights. `normalization` is for our own networks alone.
    Raises `ValueError` for a network that cannot be had, or does not fit the data.
    """
    if is_users(network):
        return _fitted(_users(network, shape, outputs), network, shape, outputs)
    options = {"normalization": normalization} if normalization else {}
    if (hidden := hidden_widths(network)) is not None:
        return ks.networks.mlp(shape, outputs, hidden=hidden, **options)
    if len(shape) != 3:
        raise ValueError(f"{network} is for images. Give --network hidden widths, such as 100-100.")
    return getattr(ks.networks, network)(shape, outputs, **options)


def as_made(network: str, shape: Shape, outputs: int) -> keras.Model:
    """As `build`, but a user's network may take pictures of another size, or in other colours."""
    if not is_users(network) or len(shape) != 3:
        return build(network, shape, outputs)
    model = _users(network, shape, outputs)
    return _fitted(model, network, ks.tabular.picture_shape(model, shape), outputs)


def made_for(network: str, shape: Shape) -> keras.Model | None:
    """The user's network, if it takes these inputs and cannot be made for any others."""
    if not is_users(network):
        return None
    if not is_file(network) and inspect.signature(users_function(network)).parameters:
        return None
    model = _users(network, shape, 0)
    return model if getattr(model, "input_shape", (None,))[1:] == shape else None


def _users(network: str, shape: Shape, outputs: int) -> keras.Model:
    source: Any = users_file(network) if is_file(network) else users_function(network)
    try:
        if is_file(network):
            model = ks.tabular.load_network(source)
        else:
            model = source(shape, outputs) if inspect.signature(source).parameters else source()
    except Exception as error:  # the user's code or file may raise anything
        remedy = (
            "For custom layers, give MODULE:FUNCTION, with a function that loads the file."
            if is_file(network)
            else "The function takes (input_shape, outputs), or no arguments."
        )
        raise ValueError(f"--network: {network} failed: {cause(error)} {remedy}") from error
    if not isinstance(model, keras.Model):
        raise ValueError(f"--network: {network} gave a {type(model).__name__}, not a Keras model.")
    return model.network if isinstance(model, ks.DistributedModel) else model


def _fitted(model: keras.Model, name: str, shape: Shape, outputs: int) -> keras.Model:
    """The user's network, built, and without a last softmax or sigmoid: the loss applies it."""
    probe = np.random.default_rng(0).normal(size=(8, *shape)).astype(np.float32)
    try:
        found = keras.tree.map_structure(lambda each: tuple(each.shape[1:]), model(probe))
    except Exception as error:  # the user's code may raise anything
        raise ValueError(
            f"--network: {name} does not take this data, whose rows have shape {shape} once they "
            f"are coded: {cause(error)}"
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
