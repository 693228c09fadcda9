"""The networks that decode a subject or a corruption from features (Be Like Water, appendix B)."""

from collections.abc import Sequence

import keras
from keras import layers

from ..arguments import check_count
from . import parts
from .parts import Normalization, scaled
from .small import mlp


def dense_decoder(
    input_shape: int | Sequence[int],
    classes: int,
    *,
    normalization: Normalization = None,
    width: float = 1.0,
) -> keras.Model:
    """Tells an image's group, such as its corruption, from a network's features for that image.

    It has 500, 128 and 84 ReLU units, as in the paper Be Like Water (Kaku et al. 2020).
    `diagnostics.probe_invariance` trains it.

    Args:
        input_shape: The number of features, or the shape of one example, which is flattened.
        classes: The number of groups to tell apart.
        normalization: What follows each hidden layer: a name in `NORMALIZATIONS` other than the
            instance variants, None, or a function that returns a new layer. The paper uses none.
        width: Multiplies the number of hidden units.

    Example:
        >>> import keras_shift as ks
        >>> ks.networks.dense_decoder(2048, 19).output_shape
        (None, 19)
    """
    check_count("classes", classes)
    hidden = [scaled(units, width) for units in (500, 128, 84)]
    network = mlp(input_shape, classes, hidden, normalization=normalization)
    network.name = "dense_decoder"
    return network


def sequence_decoder(
    input_shape: Sequence[int],
    classes: int,
    *,
    normalization: Normalization = None,
    width: float = 1.0,
) -> keras.Model:
    """Tells a window's group, such as its subject, from a sensor network's features for it.

    It has four convolutions of 64 filters and three Dense layers, as in the paper Be Like Water
    (Kaku et al. 2020). The rest is our choice: kernels of 3 steps at stride 2, and hidden layers of
    128 and 84 units. `diagnostics.probe_invariance` trains it.

    Args:
        input_shape: `(steps, features)`.
        classes: The number of groups to tell apart. There is one prediction per window.
        normalization: What follows each convolution: a name in `NORMALIZATIONS`, None, or a
            function that returns a new layer. The paper uses none.
        width: Multiplies the number of filters and hidden units.

    Example:
        >>> import keras_shift as ks
        >>> ks.networks.sequence_decoder((200, 128), 8).output_shape
        (None, 8)
    """
    norm = parts.normalizer(normalization)
    x = inputs = parts.make_input(input_shape, ("steps", "features"))
    for _ in range(4):
        x = layers.Conv1D(
            scaled(64, width),
            3,
            strides=2,
            padding="same",
            data_format="channels_last",
            use_bias=norm is None,
        )(x)
        x = layers.ReLU()(parts.normalize(x, norm))
    x = layers.Flatten(data_format="channels_last")(x)
    x = layers.Dense(scaled(128, width), activation="relu")(x)
    x = layers.Dense(scaled(84, width), activation="relu", name="features")(x)
    return parts.classify(inputs, x, classes, "sequence_decoder")
