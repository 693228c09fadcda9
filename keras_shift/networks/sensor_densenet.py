"""The DenseNet that labels each step of a sensor recording (Be Like Water, appendix A.1)."""

from collections.abc import Sequence

import keras
from keras import KerasTensor, layers

from ..arguments import check_count
from . import parts
from .parts import LayerFactory, Normalization


def sensor_densenet(
    input_shape: Sequence[int | None],
    classes: int,
    *,
    normalization: Normalization = "batch",
    width: float = 1.0,
    blocks: tuple[int, int] = (5, 6),
    shared_kernels: bool = True,
) -> keras.Model:
    """The DenseNet of the paper Be Like Water, which labels every time step of a sensor signal.

    It has five dense blocks on each channel alone, and then six on all channels together.

    A block has four convolutions, each with its normalization and ReLU. Each sees the block's
    input and all earlier outputs, and the last one is the block's output. The paper gives no
    kernel size: ours is 3, dilated by 1, 2, 4 and 8 in the joint blocks, so that a prediction sees
    221 steps, about one window.

    Args:
        input_shape: `(steps, channels)`. `steps` may be None.
        classes: The number of logits per step.
        normalization: A name in `NORMALIZATIONS`, None, or a function that returns a new layer.
        width: Multiplies the filters: 32 per channel, then 128. 0.125 suits a CPU.
        blocks: The number of blocks on each channel alone, and on all together.
        shared_kernels: Whether the channels use the same kernels in their own blocks, which
            the paper leaves open. Sharing is several times faster on a CPU. Either way each channel
            has its own statistics, scales and offsets.

    Example:
        >>> import keras_shift as ks
        >>> ks.networks.sensor_densenet((200, 6), 12, width=0.125).output_shape
        (None, 200, 12)
    """
    norm = parts.normalizer(normalization)
    inputs = parts.make_input(input_shape, ("steps", "channels"), free=1)
    if not isinstance(blocks, Sequence) or len(blocks) != 2:
        raise ValueError(f"`blocks` must be two numbers, such as (5, 6). Received: {blocks!r}")
    apart, together = (check_count("blocks", count) for count in blocks)
    channels = inputs.shape[-1]
    x = layers.Reshape((-1, channels, 1))(inputs)
    for _ in range(apart):
        x = _channel_block(x, parts.scaled(32, width), norm, shared_kernels)
    x = layers.Reshape((-1, channels * x.shape[-1]))(x)
    for _ in range(together):
        x = _joint_block(x, parts.scaled(128, width), norm)
    return parts.classify(inputs, layers.Identity(name="features")(x), classes, "sensor_densenet")


def _channel_block(
    x: KerasTensor, filters: int, norm: LayerFactory | None, shared_kernels: bool
) -> KerasTensor:
    """A dense block over (batch, steps, channels, filters) that never mixes channels."""
    channels = x.shape[2]
    convolve = _shared_convolution if shared_kernels else _separate_convolution
    seen = [x]
    for _ in range(4):
        x = convolve(_concatenate(seen), filters, use_bias=norm is None)
        # With channels and filters on one axis, each pair has statistics of its own.
        x = parts.normalize(layers.Reshape((-1, channels * filters))(x), norm)
        x = layers.Reshape((-1, channels, filters))(layers.ReLU()(x))
        seen.append(x)
    return x


def _shared_convolution(x: KerasTensor, filters: int, use_bias: bool) -> KerasTensor:
    return layers.Conv2D(
        filters, (3, 1), padding="same", data_format="channels_last", use_bias=use_bias
    )(x)


def _separate_convolution(x: KerasTensor, filters: int, use_bias: bool) -> KerasTensor:
    # A grouped Conv1D computes the same, but Keras sends it through XLA, which is slower on a CPU.
    padded = layers.ZeroPadding2D((1, 0), data_format="channels_last")(x)
    taps = [
        layers.Cropping2D(((tap, 2 - tap), (0, 0)), data_format="channels_last")(padded)
        for tap in range(3)
    ]
    steps, channels, depth = x.shape[1:]
    limit = (6 / (3 * depth + 3 * filters)) ** 0.5  # Glorot's, for one channel's convolution
    return layers.EinsumDense(
        "btcf,cfg->btcg",
        (steps, channels, filters),
        bias_axes="cg" if use_bias else None,
        kernel_initializer=keras.initializers.RandomUniform(-limit, limit),
    )(_concatenate(taps))


def _joint_block(x: KerasTensor, filters: int, norm: LayerFactory | None) -> KerasTensor:
    seen = [x]
    for dilation in (1, 2, 4, 8):
        x = layers.Conv1D(
            filters,
            3,
            padding="same",
            dilation_rate=dilation,
            data_format="channels_last",
            use_bias=norm is None,
        )(_concatenate(seen))
        x = layers.ReLU()(parts.normalize(x, norm))
        seen.append(x)
    return x


def _concatenate(tensors: list[KerasTensor]) -> KerasTensor:
    return tensors[0] if len(tensors) == 1 else layers.Concatenate()(list(tensors))
