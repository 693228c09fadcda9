"""Measuring the Fisher of one compiled `FisherModel`: for a fragment, or for a training batch."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from ..arguments import check_count
from ..compat import replicas
from ..compat.loss_terms import loss_terms
from ..fisher.estimation import FisherPass, resolve_estimator
from ..fisher.likelihoods import exact_directions
from ..fisher.memory import Evidence
from ..fisher.plan import Plan, make_plan
from ..fisher.trace import summed_trace
from ..training.checks import NotFiniteError
from ..training.rows import EMPTY, ArrayFragment, Batch, Fragment

if TYPE_CHECKING:
    from .fisher_model import FisherModel

_MOST_TRACE_DIRECTIONS = 32  # each one adds a backward pass to the training step's graph


class FisherMeter:
    """Holds what depends on the compiled loss and the inputs' shapes, so that it is traced once."""

    def __init__(self, model: "FisherModel") -> None:
        self._model, self._structure = model, model._memory.structure
        self._inputs, labels, _ = model._signature.batch
        self._terms = loss_terms(model, labels, model._signature.outputs, None)
        self._estimator = resolve_estimator(model.estimator, self._terms)
        self._structure.follow(lambda: self._plan)
        if model.trace_strength:
            _ = self._plan  # it needs a trace of its own, so make it before the step is traced

    @cached_property
    def _plan(self) -> Plan:
        return make_plan(self._model.network, self._structure.weights, self._inputs)

    @cached_property
    def _pass(self) -> FisherPass:
        return FisherPass(self._model, self._plan, self._structure, self._estimator)

    def measure(
        self, fragment: Fragment, batch_size: int | None, max_examples: int | None
    ) -> Evidence:
        """The Fisher of `fragment`, summed over all of its rows."""
        for name, value in (("batch_size", batch_size), ("max_examples", max_examples)):
            if value is not None:
                check_count(name, value)
        rng = self._model._rng("fisher")
        seed = int(rng.integers(2**62))
        batches = fragment.sample(self._pass.batch_size(batch_size), max_examples, rng)
        if not isinstance(fragment, ArrayFragment):
            batches = self._checked(batches)
        sums, used = self._pass.run(batches, seed)
        if used == 0:
            raise ValueError(EMPTY)
        rows = fragment.rows or used
        arrays = [total.numpy() * np.float32(rows / used) for total in sums]
        if not all(np.isfinite(array).all() for array in arrays):
            raise NotFiniteError(
                "The Fisher has NaN or infinite values, so it was not added. Check the network's "
                "weights, and scale very large inputs down."
            )
        return Evidence.of_fragment(arrays, rows)

    def mean_trace(self, batch: Batch) -> tf.Tensor:
        """This replica's part of the global batch's mean trace. Differentiable."""
        estimator = self._estimator
        directions = exact_directions(self._terms) if estimator == "exact" else 1
        if estimator == "sampled" or directions is None or directions > _MOST_TRACE_DIRECTIONS:
            estimator, directions = "signs", 1  # drawn labels would bias the gradient
        trace = summed_trace(self._model, self._plan, batch, estimator, directions)
        return replicas.share(batch) * trace / tf.cast(replicas.rows(batch), tf.float32)

    def _checked(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        rows = 0
        for batch in batches:
            self._model._check_batch(batch, rows)
            rows += int(replicas.rows(batch))
            yield batch
