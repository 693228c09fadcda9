"""`add_classes`: more outputs for a classifier that has already learned something."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import keras
import numpy as np

from ..arguments import check_count
from ..compat import internals
from ..compat.copying import Copier, is_graph
from ..compat.strategies import scope_of
from ..fisher.structures.block import taken, unmoved
from ..fisher.weights import Weights
from ..states import checksum
from .fisher_model import FisherModel
from .hidden_features import head_layers

Model = TypeVar("Model", bound=FisherModel)

_HEAD_START = 2.0  # in logits, of the old classes over the new


def add_classes(model: Model, count: int, positions: Sequence[int] | None = None) -> Model:
    """A compiled copy of `model` with `count` more outputs, and all that it remembers.

    The new outputs start below the old ones, so the copy predicts the same classes until it is
    trained. It has a fresh optimizer. `model` is not changed.

    Args:
        model: A built `FisherModel` with one output, which comes from a Dense or convolution layer.
        count: The number of new classes.
        positions: For each present class, its number in the copy. By default they keep their
            numbers, and the new classes come last.

    Example:

    >>> import keras_shift as ks
    >>> model = ks.FisherModel(keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]))
    >>> model.build((None, 3))
    >>> add_classes(model, 2)(np.ones((1, 3))).shape[1]
    4
    """
    if not isinstance(model, FisherModel) or not model.built:
        raise ValueError("`model` must be a `FisherModel` that has been built or trained.")
    heads = _summed_with(_head(model), model.network)
    units = heads[0].kernel.shape[-1]
    total = units + check_count("count", count, least=0)
    places = np.arange(units) if positions is None else np.asarray(positions)
    if places.shape != (units,) or len(set(places) & set(range(total))) != units:
        raise ValueError(
            f"`positions` must give each of the {units} classes a different number from 0 to "
            f"{total - 1}. Received: {positions!r}"
        )
    columns = np.full(total, -1)
    columns[places] = np.arange(units)

    fixed = {id(adapter.a) for head in heads for adapter in internals.adapters(head)}
    grown = [w for head in heads for w in head.weights if id(w) not in fixed]
    sources = {id(w): np.where(columns < 0, -1, unmoved(w.shape)[..., columns]) for w in grown}
    with scope_of(model):
        lag = _HEAD_START / len(heads)
        wider = {id(head): _wider(head, total, sources, lag) for head in heads}
        network = Copier(lambda layer: wider.get(id(layer)))(model.network)

    before, memory = Weights(model.network), model.memory()
    by_key = {before.key(weight): sources[id(weight)] for weight in grown}
    posterior = memory.posterior.resized(by_key)
    # The anchor of a new output is where it starts.
    starts = Weights(network).read(key for key in by_key if key in posterior.anchor)
    anchor = {k: np.where(by_key[k] < 0, start, posterior.anchor[k]) for k, start in starts.items()}
    posterior = replace(posterior, anchor=posterior.anchor | anchor)
    store = memory.store and memory.store.with_classes(places, total)
    # Sites that widen one start in different ways have still begun alike.
    origin = memory.origin or checksum(model.network.get_weights()) * (not posterior.fragments)
    memory = replace(memory, posterior=posterior, store=store, origin=origin)
    with scope_of(model):
        widened = model.around(network, memory)
    widened.conventions.value = model.conventions.value.with_classes(places, total)
    return widened


def _head(model: FisherModel) -> keras.Layer:
    """The layer that gives the classes' scores."""
    shapes = model.get_build_config()["input_shape"]
    outputs = keras.tree.flatten(model(keras.tree.map_shape_structure(keras.KerasTensor, shapes)))
    order = {id(weight): i for i, weight in enumerate(model.network.weights)}
    layers = [layer for layer in head_layers(model.network) if layer.built]
    head = max(layers, key=lambda layer: order[id(layer.weights[0])], default=None)
    if head is None or len(outputs) != 1 or head.kernel.shape[-1] != outputs[0].shape[-1]:
        raise ValueError(
            "`add_classes` needs a network with one output, whose last Dense or convolution layer "
            "has a unit for each class."
        )
    if outputs[0].shape[-1] == 1:
        raise ValueError(
            "The network has a single output, for two classes or a number, so it cannot be "
            "widened. Give a classifier one output for each class from the start."
        )
    owners = (each for each in internals.all_layers(model.network) if each is not head)
    if any(not is_graph(o) and any(i is head for i in internals.all_layers(o)) for o in owners):
        warnings.warn(
            f"The last layer, '{head.name}', is made by a class of yours, which would make it at "
            "its old width when a saved file is loaded. Update the number of classes that its "
            "`get_config` returns before you save the copy.",
            stacklevel=3,
        )
    return head


def _summed_with(head: keras.Layer, network: keras.Layer) -> list[keras.Layer]:
    """The layers whose outputs the network ends by adding up, or else `head` alone."""
    if not (is_graph(network) and isinstance(last := network.layers[-1], keras.layers.Add)):
        return [head]
    terms = {id(each) for each in last.input}
    heads = [x for x in network.layers if isinstance(x, type(head)) and id(x.output) in terms]
    return heads if len(heads) == len(terms) else [head]


def _wider(
    head: keras.Layer, total: int, sources: dict[int, np.ndarray], lag: float
) -> keras.Layer:
    """Each new unit is the mean of the old ones, so it never has the highest score."""
    config = head.get_config()
    config["units" if "units" in config else "filters"] = total
    wider = type(head).from_config(config)
    wider.build(head.get_build_config()["input_shape"])
    for old, new in zip(head.weights, wider.weights, strict=True):
        value = old.numpy()
        if (source := sources.get(id(old))) is not None:
            start = value.mean(-1, keepdims=True) - lag * (old is head.bias)
            kept = taken(value.ravel(), source.ravel()).reshape(source.shape)
            value = np.where(source < 0, start, kept)
        new.assign(value)
        new.trainable = old.trainable
    return wider
