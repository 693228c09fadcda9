"""A network's nested layers, in the order in which they were put together."""

import keras

from ..compat import internals


def children(layer: keras.Layer) -> list[keras.Layer]:
    """The layers directly inside this one."""
    inner = internals.all_layers(layer)[1:]
    deeper = {id(deep) for each in inner for deep in internals.all_layers(each)[1:]}
    return [each for each in inner if id(each) not in deeper]


def in_order(layer: keras.Layer) -> list[keras.Layer]:
    """The layer and all that it holds. Keras's own walk takes the nested ones backwards."""
    return [layer, *(each for child in children(layer) for each in in_order(child))]
