"""Keeping a converted layer converted when the model is saved and loaded.

Keras saves a custom layer as its constructor's arguments. If that constructor makes a
BatchNormalization, loading would bring it back, and the model would stop adapting in silence. Such
a layer is therefore moved to a subclass whose config also describes its normalization layers.
"""

import functools
from typing import Any

import keras
from keras.layers import BatchNormalization, Layer

from .. import versions
from ..compat import copying, internals
from ..layers import AdaptiveNormalization

_register = keras.saving.register_keras_serializable(package="keras_shift", name="Converted")


@_register
class _Converted:
    """Mixed into the class of a custom layer that holds converted layers."""

    def get_config(self: Layer) -> dict[str, Any]:
        original = type(self).__bases__[1]
        layer = {
            "module": original.__module__,
            "class_name": original.__name__,
            "registered_name": keras.saving.get_registered_name(original),
            "config": copying.config_as(self, original),
        }
        normalizations = [
            inner.get_config() if isinstance(inner, AdaptiveNormalization) else None
            for inner in _normalizations(self)
        ]
        return versions.stamped(
            {"layer": layer, "build": self.get_build_config(), "normalizations": normalizations}
        )

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Layer:
        config = versions.unstamped(config)
        original = keras.saving.deserialize_keras_object(config["layer"])
        if config["build"] and not original.built:
            _build(original, keras.saving.deserialize_keras_object(config["build"]))
        inner = _normalizations(original)
        configs = dict(zip(map(id, inner), config["normalizations"], strict=True))

        def replace(layer: Layer) -> Layer | None:
            saved = configs.get(id(layer))
            return saved and in_place_of(layer, AdaptiveNormalization.from_config(saved))

        converted = copying.Copier(replace)(original)
        keep_converted(converted)
        return converted


def _build(layer: Layer, build_config: dict[str, Any]) -> None:
    """Build `layer` now, by a call if possible, which also builds the layers inside it."""
    try:
        layer(keras.tree.map_shape_structure(keras.KerasTensor, build_config["input_shape"]))
    except (KeyError, RuntimeError, TypeError, ValueError):  # it takes other arguments or dtypes
        if not layer.built:
            layer.build_from_config(build_config)


def _normalizations(layer: Layer) -> list[Layer]:
    kinds = (BatchNormalization, AdaptiveNormalization)
    return [inner for inner in internals.all_layers(layer) if isinstance(inner, kinds)]


@functools.cache
def _converted_class(original: type) -> type:
    return _register(type(original.__name__, (_Converted, original), {"__module__": __name__}))


def keep_converted(layer: Layer) -> None:
    """Make the custom layers in `layer` save the AdaptiveNormalization layers that they hold."""
    if copying.is_graph(layer):
        for inner in layer.layers:
            keep_converted(inner)
    elif not isinstance(layer, _Converted) and any(
        isinstance(inner, AdaptiveNormalization) for inner in internals.all_layers(layer)[1:]
    ):
        original: type = type(layer)
        copying.change_class(layer, _converted_class(original))


def in_place_of(old: Layer, new: AdaptiveNormalization) -> AdaptiveNormalization:
    """Build `new` for the inputs of the normalization layer `old`, and give it those weights."""
    frozen, new.trainable = not new.trainable, True
    if old.built:
        new.build(copying.built_shape(old))
        for weight in new.weights:
            weight.assign(getattr(old, weight.name).numpy())
    new.trainable = not frozen
    return new
