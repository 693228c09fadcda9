"""Ways of training a head, and with it a backbone's last layers. Each gives a trained network."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

import keras_shift as ks

from .tasks import Rows, Task, joined, taken

_BATCH_SIZE, _HEAD_RATE, _BODY_RATE = 32, 1e-3, 1e-4
_FROZEN_EPOCHS = 10
_REPLAYED = 0.06  # of each fragment's rows


@dataclass(frozen=True)
class Trial:
    """One seed of a task. With `is_tuned`, the task's `top` trains too."""

    task: Task
    is_tuned: bool
    epochs: int
    seed: int

    def model(self, kind: Any = ks.DistributedModel, **settings: Any) -> Any:
        keras.utils.set_random_seed(self.seed)
        # A head that is not fitted first needs a faster rate, which a factor on its inputs gives.
        factor = _HEAD_RATE / _BODY_RATE if self.is_tuned and "rehearsal_at" not in settings else 1
        top = self.task.new_top()
        inputs = keras.tree.map_structure(
            lambda x: keras.Input(x.shape[1:], dtype=x.dtype), self.task.test[0]
        )
        features = keras.layers.Rescaling(factor, name="features")(top(inputs))
        head = keras.layers.Dense(self.task.classes, kernel_initializer="zeros")
        model = kind(keras.Model(inputs, head(features)), seed=self.seed, **settings)
        optimizer = keras.optimizers.Adam(_BODY_RATE if self.is_tuned else _HEAD_RATE)
        model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        return model

    def with_moments(self) -> Any:
        return self.model(ks.FisherModel, rehearsal="moments", rehearsal_at="features")

    def trained(self, model: Any, fragments: list[Rows]) -> Any:
        model.fit_fragments(fragments, self.epochs, _BATCH_SIZE, verbose=0)
        return model

    def at_once(self, start: Any) -> list[Any]:
        """Each fragment's own model, trained from the weights of `start`."""
        weights, sites = start.network.get_weights(), []
        for fragment in self.task.fragments:
            start.network.set_weights(weights)
            start.reset()
            self.trained(start, [fragment])
            sites.append(start.copy() if hasattr(start, "copy") else start.network.get_weights())
        return sites


def pooled(trial: Trial) -> Any:
    return trial.trained(trial.model(), [joined(trial.task.fragments)])


def sequential(trial: Trial) -> Any:
    return trial.trained(trial.model(), trial.task.fragments)


def replay(trial: Trial) -> Any:
    rng, fragments = np.random.default_rng(trial.seed), trial.task.fragments
    sizes = (len(y) for _, y in fragments)
    kept = [
        taken(f, rng.permutation(n)[: round(_REPLAYED * n)])
        for f, n in zip(fragments, sizes, strict=True)
    ]
    return trial.trained(trial.model(), [joined([fragment, *kept]) for fragment in fragments])


def rows(trial: Trial) -> Any:
    return trial.trained(trial.model(ks.FisherModel, rehearsal="rows"), trial.task.fragments)


def moments(trial: Trial) -> Any:
    return trial.trained(trial.with_moments(), trial.task.fragments)


def merge(trial: Trial) -> Any:
    """Sites fine-tune the model that they first merged with a frozen backbone."""
    start = trial.with_moments()
    if not trial.is_tuned:
        return ks.merge(trial.at_once(start), verbose=0)
    flags = [weight.trainable for weight in start.network.weights]

    def set_up(model: Any, tuned: bool) -> Any:
        for weight, flag in zip(model.network.weights[:-2], flags, strict=False):
            weight.trainable = tuned and flag
        model.compile(keras.optimizers.Adam(_BODY_RATE if tuned else _HEAD_RATE), model.loss)
        return model

    frozen = replace(trial, epochs=_FROZEN_EPOCHS).at_once(set_up(start, False))
    base = ks.merge(frozen, verbose=0)
    sites = [trial.trained(set_up(base.copy(), True), [each]) for each in trial.task.fragments]
    return ks.merge(sites, base, verbose=0)


def average(trial: Trial) -> Any:
    model, sizes = trial.model(), [len(y) for _, y in trial.task.fragments]
    sites = zip(*trial.at_once(model), strict=True)
    model.network.set_weights([np.average(each, 0, sizes) for each in sites])
    return model


def discriminant(trial: Trial) -> Any:
    """From the classes' sums and one summed covariance, which the sites could add up."""
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    fitted = LinearDiscriminantAnalysis("lsqr", shrinkage=0.1).fit(*joined(trial.task.fragments))
    model = trial.model()
    model.network.layers[-1].set_weights([fitted.coef_.T, fitted.intercept_])
    return model


METHODS: dict[str, Callable[[Trial], Any]] = {
    each.__name__: each
    for each in (pooled, sequential, replay, rows, moments, average, discriminant, merge)
}
