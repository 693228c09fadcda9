"""The trained networks behind the adaptation targets, cached by seed."""

import math
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import keras_shift as ks

VALIDATION_IMAGES = 5000
"""This many images at the end of CIFAR-10's training set are kept out of training."""


def standardised(images: np.ndarray) -> np.ndarray:
    """Images in [0, 1], scaled by the channel statistics of CIFAR-10's training set."""
    return (images - np.float32([0.491, 0.482, 0.447])) / np.float32([0.247, 0.243, 0.262])


def image_network(
    x: np.ndarray, y: np.ndarray, seed: int, folder: Path, epochs: int
) -> keras.Model:
    """The small ResNet, trained on all but the last images of `x` with random mirroring."""
    path = folder / f"cifar10_small_resnet_{epochs}_epochs_seed_{seed}.keras"
    if not path.exists():
        keras.utils.set_random_seed(seed)
        x, y = standardised(x[:-VALIDATION_IMAGES]), y[:-VALIDATION_IMAGES]
        data = _batches((x, y), 128).map(lambda x, y: (tf.image.random_flip_left_right(x), y))
        _train(ks.networks.small_resnet(x.shape[1:], 10), data, epochs, 1e-2, path)
    return keras.saving.load_model(path)


def sensor_network(
    windows: "ks.data.Windows", classes: int, seed: int, folder: Path, epochs: int
) -> keras.Model:
    """The sensor DenseNet at an eighth of its width."""
    path = folder / f"hapt_sensor_densenet_{epochs}_epochs_seed_{seed}.keras"
    if not path.exists():
        keras.utils.set_random_seed(seed)
        data = _batches((windows.x, windows.y, windows.sample_weight), 32)
        network = ks.networks.sensor_densenet(windows.x.shape[1:], classes, width=0.125)
        _train(network, data, epochs, 5e-3, path)
    return keras.saving.load_model(path)


def _batches(arrays: tuple, size: int) -> tf.data.Dataset:
    rows = len(arrays[0])
    return tf.data.Dataset.from_tensor_slices(arrays).shuffle(rows).batch(size, drop_remainder=True)


def _train(
    network: keras.Model, data: tf.data.Dataset, epochs: int, rate: float, path: Path
) -> None:
    """Train for one cycle of the learning rate, and save the network without its optimizer."""
    steps = len(data) * epochs
    warmup = math.ceil(steps / 5)
    schedule = keras.optimizers.schedules.CosineDecay(
        rate / 25, steps - warmup, warmup_target=rate, warmup_steps=warmup
    )
    trainer = keras.Model(network.input, network.output)
    trainer.compile(
        keras.optimizers.AdamW(schedule, weight_decay=0.05),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        weighted_metrics=["accuracy"],
        jit_compile=False,
    )
    trainer.fit(data, epochs=epochs, shuffle=False, verbose=2)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial.keras")
    network.save(partial)
    partial.replace(path)
