"""The terms that a `FisherModel` adds to its loss, and measuring a fragment for them."""

import contextlib
import warnings
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from ..compat import replicas
from ..compat.interception import intercepted
from ..fisher import implicit_step
from ..fisher.layout import covering, measurable
from ..fisher.measuring import FisherPass
from ..fisher.penalty import Penalty
from ..fisher.posterior import Posterior
from ..fisher.statistics import remembering_calls
from ..fisher.weights import Weights
from ..states import checksum
from ..training.checks import BadDataError, DivergenceError
from ..training.fit_data import EMPTY, ArrayData, FitData
from ..training.trainer import Trainer
from .memory import Memory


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
        if held.fragments and (new := [k for k in posterior.shapes if k not in held.shapes]):
            warnings.warn(
                f"The weight {self._weights.variables[new[0]].path} was frozen during the earlier "
                "fragments, so the penalty cannot hold it to them. Train it at a low rate.",
                stacklevel=2,
            )
        self.fisher = self._pass_for(posterior)
        if model.trace_strength or any(block.kind == "kronecker" for block in posterior.blocks):
            wanted, posterior = (
                posterior,
                measurable(posterior, self._weights, self.fisher.plan.taps),
            )
            if posterior is not wanted:
                self.fisher = self._pass_for(posterior)
                _ = self.fisher.plan
        penalty.write(posterior)
        self._implicit = implicit_step.ImplicitStep(self._weights, model.damping)
        self._holds_statistics = self._is_implicit = False
        self.is_current = False

    def _pass_for(self, posterior: Posterior) -> FisherPass:
        example = self.trainer.batch, self.trainer.outputs
        return FisherPass(self._model, self._weights, posterior, *example, self._model.estimator)

    def start(self) -> Hashable:
        """Get ready for a `fit`. Returns what decides how its step is traced."""
        is_penalised = bool(self._model.strength and self._penalty.count("rows"))
        self._is_implicit = bool(self._model.strength) and implicit_step.is_needed(
            self._model.optimizer
        )
        if self._is_implicit:
            with self._model.distribute_strategy.scope():
                self._implicit.update(self._penalty.read())
        self._holds_statistics = is_penalised and bool(self._weights.normalizations)
        self.is_current = True
        return self._holds_statistics, self._is_implicit

    # Inside a step

    def remembered_statistics(self) -> contextlib.AbstractContextManager[None]:
        """A block in which normalization layers count the earlier rows, times the strength."""
        if not self._holds_statistics:
            return contextlib.nullcontext()
        posterior = self._penalty.tensors
        share = 1 / (1 + self._penalty.factor() * tf.cast(posterior.rows, tf.float32))
        return intercepted(remembering_calls(self._weights, posterior.anchor, share))

    def penalised(self, gradients: list[Any]) -> tuple[tf.Tensor, list[Any]]:
        """This replica's part of the penalty, and `gradients` with its gradient added."""
        model = self._model
        keys = self._weights.keys(model.trainable_weights)
        quadratic, pulls = self._penalty.quadratic(self._weights, model.damping)
        factor = self._penalty.factor()
        part = factor / replicas.count()  # gradients are summed over the replicas
        scale = model.optimizer.scale_loss(part)
        totals = {
            key: tf.convert_to_tensor(g) + tf.cast(scale * pulls[key], g.dtype)
            for key, g in zip(keys, gradients, strict=True)
            if g is not None
        }
        if self._is_implicit:
            rate = tf.cast(model.optimizer.learning_rate, tf.float32)
            totals = self._implicit(totals, rate * factor)
        return part * quadratic, [totals.get(key) for key in keys]

    # Between steps

    def earlier_loss(self) -> float:
        """The rise in the mean loss that the Fisher predicts and the penalty resists."""
        strength, rows = min(self._model.strength, 1), self._penalty.count("rows")
        if not strength * rows:
            return 0.0
        quadratic, _ = self._penalty.quadratic(self._weights, self._model.damping)
        return strength * float(quadratic) / (rows + float(self._penalty.rows.numpy()))

    def lesson(
        self, fragment: FitData, rng: np.random.Generator, batch_size: int | None, most: int | None
    ) -> Memory:
        """What `fragment` teaches at the present weights, from at most `most` of its rows."""
        seed = int(rng.integers(2**62))
        batches = fragment.sample(self.fisher.batch_size(batch_size), most, rng)
        if not isinstance(fragment, ArrayData):
            batches = self.trainer.checked(batches)
        with self.trainer.explaining(fragment):
            posterior = self.fisher.measure(batches, seed)
            if not posterior.rows:
                raise BadDataError(EMPTY)
            posterior = replace(
                posterior * ((fragment.rows or posterior.rows) / posterior.rows), fragments=1.0
            )
            if not all(np.isfinite(array).all() for array in posterior.arrays().values()):
                raise DivergenceError(
                    "The Fisher has NaN or infinite values, so it was not added. Check the "
                    "network's weights, and scale very large inputs down."
                )
        diagonals = (block.diagonal() for block in posterior.blocks)
        return Memory(posterior, marks=(checksum([*posterior.anchor.values(), *diagonals]),))
