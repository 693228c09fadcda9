"""One run: train LeNet on a noisy task, and measure its accuracy and its rows' weights."""

from typing import Any

import keras
import numpy as np
from sklearn.metrics import roc_auc_score

import keras_shift as ks
from keras_shift.cli.hardware import Hardware, precision
from keras_shift.cli.records import Result

from .task import Settings, Task


def train(
    dataset: ks.data.Dataset,
    settings: Settings,
    seed: int,
    policy: str,
    hardware: Hardware,
    *,
    passes: int | None = None,
    estimator: str | None = None,
    transform: str | None = None,
) -> Result:
    """The score is the test accuracy after the last epoch.

    Args:
        dataset: Images as uint8, with a test set.
        settings: The noise and the schedule.
        seed: Decides the rows, the noise, the start and the shuffling.
        policy: A Keras dtype policy.
        hardware: Where to train.
        passes: Train on the clean sample alone, this often an epoch, but on no more rows than
            the other methods see.
        estimator: Train with fixed weights from this class of `ks.weighting`.
        transform: Train a `DIWModel` with this transform.
    """
    assert dataset.y is not None and dataset.x_test is not None
    task = Task.draw(dataset.x, dataset.y, len(dataset.class_names), settings, seed)
    x_test = _scaled(dataset.x_test)
    count = len(task.y) if passes is None else min(len(task.y), passes * len(task.clean))
    steps = max(count // settings.batch_size, 1)  # the authors drop the last, short batch
    with hardware.strategy.scope(), precision(policy):
        model = _model(task, settings, steps, seed, transform)
    weights = None if estimator is None else fixed_weights(task, estimator, seed)
    target = {"target_data": (_scaled(task.x[task.clean]), task.y[task.clean])} if transform else {}

    curve = {}
    for epoch in range(1, settings.epochs + 1):
        rng = np.random.default_rng([seed, epoch])
        pools = [np.arange(count)] if passes is None else [task.clean] * passes
        rows = np.concatenate([rng.permutation(pool) for pool in pools])
        rows = rows[: min(steps * settings.batch_size, count)]
        fragment = _scaled(task.x[rows]), task.y[rows], None if weights is None else weights[rows]
        model.fit_fragments([fragment], 1, settings.batch_size, shuffle=False, verbose=0, **target)
        if epoch % settings.test_every == 0 or epoch == settings.epochs:
            predicted = model.predict(x_test, batch_size=500, verbose=0).argmax(axis=1)
            curve[epoch] = round(float(np.mean(predicted == dataset.y_test)), 5)

    details: dict[str, Any] = {"rows": len(task.y), "epochs": [*curve], "curve": [*curve.values()]}
    if transform:
        details |= weight_scores(model.row_weights, task.wrong[rows])
    elif weights is not None:
        details |= weight_scores(weights, task.wrong)
    return Result("accuracy", curve[settings.epochs], details)


def fixed_weights(task: Task, estimator: str, seed: int) -> np.ndarray:
    """p_clean(x, y) / p_noisy(x, y): the ratio within each class, times that of its shares."""
    weights = np.zeros(len(task.y), np.float32)
    x_clean, y_clean = task.x[task.clean], task.y[task.clean]
    for label in np.unique(y_clean):
        rows, targets = task.y == label, y_clean == label
        fitted = getattr(ks.weighting, estimator)(random_state=seed, standardize=False)
        fitted.fit(task.x[rows], x_clean[targets])
        weights[rows] = fitted.weights_ * targets.mean() / rows.mean()
    return weights


def weight_scores(weights: np.ndarray, wrong: np.ndarray) -> dict[str, float]:
    """How well low weights mark the wrong labels."""
    if wrong.all() or not wrong.any():
        return {}
    scores = {
        "wrong_label_weight": weights[wrong].mean(),
        "right_label_weight": weights[~wrong].mean(),
        "detection_auc": roc_auc_score(wrong, -weights),
    }
    return {name: round(float(value), 4) for name, value in scores.items()}


def _model(task: Task, settings: Settings, steps: int, seed: int, transform: str | None) -> Any:
    network = ks.networks.lenet(task.x.shape[1:], task.classes, padded=True)
    rng = np.random.default_rng([seed, 0, 1])
    for layer in network.layers:
        if layer.weights:  # PyTorch's default start, as in the authors' script
            limit = np.prod(layer.kernel.shape[:-1]) ** -0.5
            layer.set_weights([rng.uniform(-limit, limit, w.shape) for w in layer.weights])
    rate = keras.optimizers.schedules.ExponentialDecay(
        settings.learning_rate, steps * settings.decay_every, 0.1, staircase=True
    )
    optimizer = {"sgd": keras.optimizers.SGD, "adam": keras.optimizers.Adam}[settings.optimizer]
    model = (
        ks.DIWModel(network, transform, seed) if transform else ks.DistributedModel(network, seed)
    )
    model.compile(
        optimizer(rate, weight_decay=settings.weight_decay),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    )
    return model


def _scaled(images: np.ndarray) -> np.ndarray:
    return images / np.float32(255)
