"""Re-estimating a trained model's statistics on unlabelled data, then fixing them."""

import math
from typing import Any

import keras
import numpy as np

from ..arguments import check_count
from ..compat import copying
from ..layers import AdaptiveNormalization
from . import inventory, rebuilding, samples, tent
from .measuring import MEMORY_LIMIT, Measurer, on_one_device


def calibrate(
    model: keras.Model,
    x: Any,
    prior_size: float = 0,
    batch_size: int = 128,
    *,
    tent_epochs: int = 0,
    tent_learning_rate: float = 1e-3,
    memory_limit: int = MEMORY_LIMIT,
    seed: int = 0,
) -> keras.Model:
    """Returns a copy of `model` whose normalization statistics are those of the sample `x`.

    The statistics cover the whole sample, so they depend on neither the order of the rows nor the
    batch size. They are then fixed: the copy predicts any batch as fast as `model` does, and if
    `model` has only Keras's layers, so has the copy. `model` is left as it is, and dropout is off.

    It costs one forward pass. If the features of all rows would take more than `memory_limit`, that
    pass is over a random subsample, which depends on the rows' contents and `seed` alone. A warning
    says so if it holds fewer than 64 rows.

    Under `tf.distribute`, every worker passes the same `x` and computes the same result. As with
    any Keras model, the copy is distributed if it is made inside the strategy's scope.

    Args:
        model: A built Keras model with BatchNormalization, or AdaptiveNormalization that averages
            over the batch. For a `FisherModel` or `DIWModel`, its network is copied.
        x: Unlabelled inputs from the new condition, with about the mix of classes seen in training:
            an array, a list or dict of arrays, or a finite dataset or generator of batches, whose
            labels are ignored.
        prior_size: Blend in the training statistics, counted as this many examples. Try 16 to 64 if
            `x` has only tens of rows.
        batch_size: The rows read at a time, and the rows in one step of Tent.
        tent_epochs: Above 0, first tune the layers' scales and offsets for this many shuffled
            passes, to minimise the entropy of the predicted classes (Tent, Wang et al. 2021). The
            result then depends on order and batch size.
        tent_learning_rate: Adam's, for Tent.
        memory_limit: About how many bytes the features may take. The default is 1 GiB.
        seed: Of the subsample, and of Tent's shuffling.

    Example:
        >>> model = keras.Sequential([keras.Input((1,)), keras.layers.BatchNormalization()])
        >>> calibrated = ks.calibrate(model, np.array([[4.0], [6.0]]))
        >>> calibrated.predict(np.array([[5.0], [7.0]]), verbose=0).round(2).tolist()
        [[0.0], [2.0]]
    """
    network = inventory.network_of(model)
    check_count("batch_size", batch_size)
    check_count("tent_epochs", tent_epochs, least=0)
    check_count("seed", seed, least=0)
    if not 0 < tent_learning_rate < math.inf:
        raise ValueError(f"`tent_learning_rate` must be above 0. Received: {tent_learning_rate}")
    if tent_epochs:
        tent.require_classifier(model)

    def estimate() -> dict[int, dict[str, np.ndarray]]:
        first, batches = samples.first_and_all(x, batch_size)
        measurer = Measurer(network, prior_size, memory_limit)
        measurer.prepare(first)
        inventory.require_some(measurer.used, network)
        sample, examples = measurer.sample(batches, seed)
        if tent_epochs:
            tent.minimise_entropy(
                measurer,
                sample,
                examples,
                epochs=tent_epochs,
                batch_size=batch_size,
                learning_rate=tent_learning_rate,
                seed=seed,
            )
        return {
            index: {weight.name: weight.numpy() for weight in measurer.layers[index].weights}
            | {"moving_mean": np.ravel(mean), "moving_variance": np.ravel(variance)}
            for index, (mean, variance) in measurer.estimate(sample, examples)[1].items()
        }

    weights = on_one_device(estimate)
    copier = copying.Copier()
    calibrated = copier(network)
    layers = inventory.batch_layers(copier)
    for index, values in weights.items():
        _fix(layers[index], values)
    rebuilding.keep_converted(calibrated)
    copying.compile_like(calibrated, model)
    return calibrated


def _fix(layer: keras.layers.Layer, values: dict[str, np.ndarray]) -> None:
    if getattr(layer, "renorm", False):
        # Further training of a renorm layer derives the moving variance from these.
        deviation = np.sqrt(values["moving_variance"] + layer.epsilon)
        values.update(
            moving_stddev=deviation, renorm_stddev=deviation, renorm_mean=values["moving_mean"]
        )
    for weight in layer.weights:
        weight.assign(values[weight.name])
    if isinstance(layer, AdaptiveNormalization):
        layer.adaptive = False
