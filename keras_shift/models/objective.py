"""The terms that a `FisherModel` adds to its loss, and measuring a fragment for them."""

import contextlib
import warnings
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ..aliases import Tree
from ..compat import replicas
from ..compat.interception import intercepted
from ..fisher import implicit_step
from ..fisher.layout import covering, measurable
from ..fisher.measuring import FisherPass
from ..fisher.penalty import Penalty
from ..fisher.posterior import Posterior
from ..fisher.statistics import remembering_calls
from ..fisher.weights import Weights
from ..rehearsal import Store
from ..rehearsal.rehearser import Rehearser, draws_per_step
from ..training.trainer import Trainer


class Objective:
    """What depends on one `compile` and one set of trainable weights, so that it is traced once.

    Making it gives `penalty` blocks for any weights that have become trainable.

    Args:
        model: The `FisherModel`, for its settings and its optimizer.
        trainer: The model's.
        penalty: The model's.

    Attributes:
        is_current: Whether `start` has been called since the memory last changed.
    """

    def __init__(self, model: Any, trainer: Trainer, penalty: Penalty) -> None:
        self._model, self.trainer, self._penalty = model, trainer, penalty
        self._weights = Weights(model.network)
        if not self._weights.trainable:
            raise ValueError("The network has no trainable weights. Unfreeze a layer.")
        held = penalty.read()
        posterior = covering(held, self._weights, model.structure)
        new = posterior.shapes.keys() - held.shapes.keys()
        if new and held.fragments and model.kept_for_rehearsal() is None:
            warnings.warn(
                f"The weight {self._weights.variables[min(new)].path} was frozen during the "
                "earlier fragments, so the penalty cannot hold it to them. Train it at a low rate.",
                stacklevel=2,
            )
        self.fisher = self._pass_for(posterior)
        if model.trace_strength or any(block.kind == "kronecker" for block in posterior.blocks):
            possible = measurable(posterior, self._weights, self.fisher.plan.taps)
            if possible is not posterior:
                posterior, self.fisher = possible, self._pass_for(possible)
                _ = self.fisher.plan  # made now, since it cannot be traced inside a step
        penalty.write(posterior)
        self._implicit = implicit_step.ImplicitStep(self._weights, model.damping)
        self._rehearser = Rehearser(model)
        self._quadratic = tf.function(
            lambda: penalty.quadratic(self._weights, model.damping)[0], autograph=False
        )
        self._holds_statistics = self._is_implicit = False
        self.is_current = False

    def _pass_for(self, posterior: Posterior) -> FisherPass:
        example = self.trainer.batch, self.trainer.outputs
        return FisherPass(self._model, self._weights, posterior, *example, self._model.estimator)

    def start(
        self, store: Store | None, batch_size: int, steps: float, rng: np.random.Generator
    ) -> Hashable:
        """Get ready for a `fit` of about `steps` steps. Returns what decides its trace."""
        model = self._model
        self._is_implicit = bool(model.strength) and implicit_step.is_needed(model.optimizer)
        if self._is_implicit:
            with model.distribute_strategy.scope():
                self._implicit.update(self._penalty.read())
        self._rehearser.per_step = 0
        if store is not None and store.weight:
            with self.at_the_anchor():
                self._rehearser.refill(store, draws_per_step(batch_size), steps, rng)
        is_held = self._penalty.count("rows") and model.strength > self._strength_of_draws()
        self._holds_statistics = bool(is_held and self._weights.normalizations)
        self.is_current = True
        draws = self._rehearser.per_step and (self._rehearser.per_step, self._rehearser.generation)
        return self._holds_statistics, self._is_implicit, draws

    @contextlib.contextmanager
    def at_the_anchor(self) -> Iterator[None]:
        """An earlier `fit` on the same fragment may have moved the weights."""
        anchor = self._penalty.tensors.anchor
        present = {key: self._weights.variables[key].numpy() for key in anchor}
        self._weights.write({key: variable.numpy() for key, variable in anchor.items()})
        try:
            yield
        finally:
            for key, value in present.items():
                self._weights.variables[key].assign(value)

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

    def penalised(self, gradients: list[Any]) -> tuple[tf.Tensor, list[Any]]:
        """This replica's part of the penalty, and `gradients` with its gradient added."""
        model = self._model
        keys = self._weights.keys(model.trainable_weights)
        quadratic, pulls = self._penalty.quadratic(self._weights, model.damping)
        part = self._penalty.factor() / replicas.count()  # gradients are summed over the replicas
        scale = model.optimizer.scale_loss(part * self.present_share())
        totals = {
            key: tf.convert_to_tensor(g) + tf.cast(scale * pulls[key], g.dtype)
            for key, g in zip(keys, gradients, strict=True)
            if g is not None
        }
        if self._is_implicit:
            rate = tf.cast(model.optimizer.learning_rate, tf.float32)
            totals = self._implicit(totals, rate * self._penalty.factor() * self.present_share())
        return part * quadratic, [totals.get(key) for key in keys]

    # Between steps

    def earlier_loss(self) -> float:
        """The rise in the mean loss that the Fisher predicts and the penalty resists."""
        strength, rows = min(self._model.strength, 1), self._penalty.count("rows")
        if not strength * rows:
            return 0.0
        return (
            strength
            * float(self._quadratic.get_concrete_function()())
            / (rows + float(self._penalty.rows.numpy()))
        )
