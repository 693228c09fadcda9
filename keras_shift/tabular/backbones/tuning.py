"""Which of a backbone's layers fine-tuning trains, and how fast."""

import keras
from keras import layers

from ...compat import internals
from ...compat.copying import is_graph
from ..nesting import children, in_order
from .pretrained import NAME

EPOCHS = 3
LEARNING_RATE = 1e-4
_LAST_LAYERS = 2


def set_trainable(network: keras.Model, is_tuned: bool) -> None:
    """Freezes the backbone in `network`, or all of it but its last stage.

    Normalization by batch stays frozen: one site's statistics would replace all the others'.
    """
    backbone = network.get_layer(NAME).network
    backbone.trainable = True
    _freeze(backbone, set(map(id, last_stage(backbone))) if is_tuned else set())
    for layer in internals.all_layers(backbone):
        if isinstance(layer, layers.BatchNormalization):
            layer.trainable = False


def last_stage(backbone: keras.Model) -> list[keras.Layer]:
    """A transformer's last two blocks, or the layers from where a map last shrinks."""
    if blocks := _attention_blocks(backbone):
        return blocks[-_LAST_LAYERS:]
    inner = [layer for layer in in_order(backbone) if not children(layer)]
    learned = [at for at, layer in enumerate(inner) if _has_matrix(layer)]
    if not learned:
        raise ValueError("The backbone has no weights to fine-tune. Train with it frozen.")
    shrinking = [at for at, layer in enumerate(inner[: learned[-1] + 1]) if _shrinks(layer)]
    if not shrinking:
        return inner[learned[-_LAST_LAYERS:][0] :]
    # A residual stage shrinks one map twice: on its main path, and on its shortcut.
    *_, before, last = shrinking[0], *shrinking
    is_pair = _channels(inner[before]) == _channels(inner[last]) != 0
    return inner[before if is_pair else last :]


def _freeze(layer: keras.Layer, spared: set[int]) -> None:
    if id(layer) in spared:
        return
    if spared.isdisjoint(map(id, internals.all_layers(layer))):
        layer.trainable = False
        return
    for child in children(layer):
        _freeze(child, spared)


def _attention_blocks(layer: keras.Layer) -> list[keras.Layer]:
    inner = children(layer)
    if not is_graph(layer) and any("Attention" in type(each).__name__ for each in inner):
        return [layer]
    return [block for child in inner for block in _attention_blocks(child)]


def _has_matrix(layer: keras.Layer) -> bool:
    return any(len(weight.shape) > 1 for weight in layer.weights)


def _shrinks(layer: keras.Layer) -> bool:
    return max(keras.tree.flatten(getattr(layer, "strides", None) or 1)) > 1


def _channels(layer: keras.Layer) -> int:
    return layer.kernel.shape[-2] if hasattr(layer, "kernel") else 0
