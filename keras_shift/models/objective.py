"""The terms that a `FisherModel` adds to its loss, and the step down their sum."""

import contextlib
from collections.abc import Hashable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..aliases import Tree
from ..compat import replicas, steps
from ..compat.interception import intercepted
from ..fisher import implicit_step
from ..fisher.penalty import Penalty
from ..fisher.statistics import remembering_calls
from ..fisher.weights import Weights
from ..rehearsal import Store
from ..rehearsal.cut import Cut
from ..rehearsal.rehearser import Rehearser, draws_per_step


class Objective:
    """The penalty and the rehearsal, for one `compile` and one set of trainable weights.

    Attributes:
        is_current: Whether `start` has been called since the memory last changed.
    """

    def __init__(
        self, model: keras.Model, penalty: Penalty, damping: float, weights: Weights, cut: Cut
    ) -> None:
        self._model, self._penalty, self._damping = model, penalty, damping
        self._weights = weights
        self._implicit = implicit_step.ImplicitStep(self._weights, damping)
        self._rehearser = Rehearser(model, cut)
        self._quadratic = tf.function(
            lambda: penalty.quadratic(self._weights, damping)[0], autograph=False
        )
        self._is_penalised = penalty.strength_now > 0
        self._holds_statistics = self._is_implicit = False
        self.is_current = False

    def start(
        self, store: Store | None, batch_size: int, count: float, rng: np.random.Generator
    ) -> Hashable:
        """Get ready for a `fit` of about `count` steps. Returns what decides its trace."""
        model, strength = self._model, self._penalty.strength_now
        self._is_penalised |= strength > 0  # until then, the step is exactly stock Keras's
        self._is_implicit = bool(strength) and implicit_step.is_needed(model.optimizer)
        if self._is_implicit:
            with model.distribute_strategy.scope():
                self._implicit.update(self._penalty.read())
        self._rehearser.per_step = 0
        if store is not None and store.weight:
            with self._penalty.at_the_anchor(self._weights):
                self._rehearser.refill(store, draws_per_step(batch_size), count, rng)
        is_held = self._penalty.count("rows") and strength > self._strength_of_draws()
        self._holds_statistics = bool(is_held and self._weights.normalizations)
        self.is_current = True
        draws = self._rehearser.per_step and (self._rehearser.per_step, self._rehearser.generation)
        return self._is_penalised, self._holds_statistics, self._is_implicit, draws

    # Inside a step

    def forward(self, x: Tree) -> tuple[Tree, tf.Tensor]:
        """The predictions for `x`, and this replica's part of the mean loss on the draws."""
        with self._remembered_statistics():
            if self._rehearser.per_step:
                return self._rehearser.forward(x)
            return self._model(x, training=True), tf.constant(0.0)

    def _remembered_statistics(self) -> contextlib.AbstractContextManager[None]:
        """A block in which normalization layers count the earlier rows, times the strength."""
        if not self._holds_statistics:
            return contextlib.nullcontext()
        posterior = self._penalty.tensors
        factor = self._penalty.factor() - self._strength_of_draws() / self._penalty.rows.value
        share = 1 / (1 + factor * self.present_share() * tf.cast(posterior.rows, tf.float32))
        return intercepted(remembering_calls(self._weights, posterior.anchor, share))

    def _strength_of_draws(self) -> float:
        """Draws in the batch already stand for the earlier rows once."""
        return float(self._rehearser.per_step > 0)

    def present_share(self) -> Any:
        """This fragment's share of all the rows that a step's loss is a mean over."""
        if not self._rehearser.per_step:
            return 1.0
        rows = self._penalty.rows.value
        return rows / (rows + self._rehearser.weight)

    def descend(self, tape: tf.GradientTape, loss: tf.Tensor) -> tf.Tensor:
        """Step down `loss`, which `tape` has recorded, and the penalty. Returns the penalty.

        Both are this replica's parts. The penalty's gradient is known: it is `F (θ − θ*)`.
        """
        model, optimizer = self._model, self._model.optimizer
        scale = tf.cast(optimizer.scale_loss(tf.constant(1.0)), tf.float32)
        gradients = tape.gradient(loss, model.trainable_weights, scale * tf.ones_like(loss))
        if not self._is_penalised:
            steps.apply(model, gradients)
            return tf.constant(0.0)
        keys = self._weights.keys(model.trainable_weights)
        quadratic, pulls = self._penalty.quadratic(self._weights, self._damping)
        part = self._penalty.factor() / replicas.count()  # gradients are summed over the replicas
        scale *= part * self.present_share()
        totals = {
            key: tf.convert_to_tensor(g) + tf.cast(scale * pulls[key], g.dtype)
            if key in pulls
            else g
            for key, g in zip(keys, gradients, strict=True)
            if g is not None
        }
        if self._is_implicit:
            rate = tf.cast(optimizer.learning_rate, tf.float32)
            totals = self._implicit(totals, rate * self._penalty.factor() * self.present_share())
        steps.apply(model, [totals.get(key) for key in keys])
        return part * quadratic

    # Between steps

    def earlier_loss(self) -> float:
        """The rise in the mean loss that the Fisher predicts and the penalty resists."""
        strength, rows = min(self._penalty.strength_now, 1), self._penalty.count("rows")
        if not strength * rows:
            return 0.0
        return (
            strength
            * float(self._quadratic.get_concrete_function()())
            / (rows + float(self._penalty.rows.numpy()))
        )
