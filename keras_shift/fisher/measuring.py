"""Measuring a model's Fisher: over a fragment, or for the trace term of one training batch."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..aliases import Batch, Tree
from ..compat import replicas
from ..compat.interception import full_precision
from ..compat.loss_terms import LossTerm, loss_terms
from ..compat.specs import Traces
from ..compat.split_batch import SplitBatch, for_tracing, rows_of
from .gradients import ExampleGradients, ForwardPass
from .likelihoods import RowNoise, exact_directions
from .plan import Plan, make_plan
from .posterior import Posterior
from .trace import summed_trace
from .weights import Weights

ESTIMATORS = ("auto", "exact", "sampled", "empirical")
FEW_DIRECTIONS = 8
_WORKING_FLOATS = 2**26
_CPU_WORKING_FLOATS = 2**24  # larger buffers come from the system afresh for each batch, slowly
_MOST_TRACE_DIRECTIONS = 32  # each one adds a backward pass to the training step's graph


def resolve_estimator(estimator: str, terms: Sequence[LossTerm]) -> str:
    """Replace `"auto"`, and refuse an estimator that the compiled losses do not allow."""
    if not terms:
        raise ValueError("The Fisher needs a loss on the outputs. Pass `loss=` to `compile()`.")
    unknown = [term.loss.name for term in terms if term.kind is None]
    if unknown and estimator not in ("auto", "empirical"):
        raise ValueError(
            f'estimator="{estimator}" needs a cross-entropy or mean squared error, but the loss is '
            f'{unknown[0]}. Use estimator="empirical", which works with any loss.'
        )
    if estimator != "auto":
        return estimator
    if unknown:
        return "empirical"
    directions = exact_directions(terms)
    return "exact" if directions is not None and directions <= FEW_DIRECTIONS else "sampled"


class FisherPass:
    """Measures the blocks of one layout, for one compiled model, across its replicas. Traced once.

    Args:
        model: A compiled model that wraps the network of `weights`.
        network: What is run on a batch: that network, or its head.
        weights: The whole network's weights.
        like: A posterior with the blocks to measure.
        batch: The shapes and dtypes of a batch.
        outputs: The network's symbolic outputs for it.
        estimator: One of `ESTIMATORS`.

    Attributes:
        terms: The model's losses, on symbolic outputs.
        estimator: With `"auto"` resolved.
    """

    def __init__(
        self,
        model: keras.Model,
        network: keras.Layer,
        weights: Weights,
        like: Posterior,
        batch: Batch,
        outputs: Tree,
        estimator: str,
    ) -> None:
        self._model, self._weights, self._inputs = model, weights, batch[0]
        self._network = network
        self._blocks = [
            block.map(lambda array: tf.TensorSpec(array.shape)) for block in like.blocks
        ]
        self._keys = [key for key in weights.variables if key in like.shapes]
        self._anchored = list(like.anchor)
        self.terms = loss_terms(model, batch[1], outputs, None)
        self.estimator = resolve_estimator(estimator, self.terms)
        scalars = [tf.TensorSpec([], dtype) for dtype in (tf.int32, tf.int64)]
        self._steps = Traces(self._add_batch, [block.arrays for block in self._blocks], *scalars)

    @cached_property
    def plan(self) -> Plan:
        """Making it takes a trace of its own, so read it once before a step is traced."""
        variables = [self._weights.variables[key] for key in self._keys]
        return make_plan(self._network, variables, self._inputs)

    def batch_size(self, wanted: int | None) -> int:
        """At most `wanted` rows, and few enough that their gradients fit a fixed budget."""
        floats = self.plan.floats_per_example + sum(b.floats_per_example() for b in self._blocks)
        if self.plan.batch_layers:  # the batch sets their statistics, so it must not vary
            return wanted or 32
        budget = _WORKING_FLOATS
        if not tf.config.list_logical_devices("GPU"):
            # Every batch adds to all the sums, so a large network still needs the larger budget.
            sums = sum(
                spec.shape.num_elements() for b in self._blocks for spec in b.arrays.values()
            )
            budget = min(budget, max(_CPU_WORKING_FLOATS, 8 * sums))
        most = max(2, budget // max(floats, 1))
        return min(wanted or 512, most * self._model.distribute_strategy.num_replicas_in_sync)

    def measure(self, batches: Iterable[Batch | SplitBatch], seed: int, most: int) -> Posterior:
        """What `batches` teach as one fragment, anchored at the present weights.

        A split batch is measured in pieces of about `most` rows.
        """
        sums = [block.map(lambda spec: tf.zeros(spec.shape)).arrays for block in self._blocks]
        key, rows = tf.constant(seed, tf.int64), 0
        for batch in batches:
            for numbered, spec in map(for_tracing, _numbered(batch, rows, most)):
                step, direction, directions = self._steps.for_spec(spec), 0, 1
                while direction < directions:
                    sums, directions = step(numbered, sums, tf.constant(direction), key)
                    direction, directions = direction + 1, int(directions)
            rows += rows_of(batch)
        blocks = tuple(
            replace(block, arrays=arrays).map(np.asarray)
            for block, arrays in zip(self._blocks, sums, strict=True)
        )
        counts = dict.fromkeys(("rows", "all_rows", "real_rows"), float(rows))
        return Posterior(self._weights.read(self._anchored), blocks, fragments=1.0, **counts)

    def mean_trace(self, batch: Batch) -> tf.Tensor:
        """This replica's part of the global batch's mean trace. Differentiable."""
        estimator = self.estimator
        directions = exact_directions(self.terms) if estimator == "exact" else 1
        if estimator == "sampled" or directions is None or directions > _MOST_TRACE_DIRECTIONS:
            estimator, directions = "signs", 1  # drawn labels would bias the gradient
        trace = summed_trace(self._model, self.plan, batch, estimator, directions)
        return replicas.share(batch) * trace / tf.cast(replicas.rows(batch), tf.float32)

    def _add_batch(self, rows: Tree, sums: Any, direction: tf.Tensor, seed: tf.Tensor) -> Any:
        with full_precision(self._network):
            strategy = self._model.distribute_strategy
            added, directions = replicas.run(strategy, self._measure_replica, rows, direction, seed)
        return tf.nest.map_structure(tf.add, sums, added), directions

    def _measure_replica(self, rows: Any, direction: tf.Tensor, seed: tf.Tensor) -> Any:
        batch, numbers = rows
        noise = RowNoise(seed, numbers)
        forward = ForwardPass(self._model, self.plan, batch, self.estimator, noise)
        gradients, variables = ExampleGradients(forward, direction), self._weights.variables
        added = [b.measure(gradients, [variables[key] for key in b.shapes]) for b in self._blocks]
        totals = tf.nest.map_structure(
            lambda sum_: replicas.total(tf.cast(sum_, tf.float32)), added
        )
        directions = tf.cast(forward.directions.count(), tf.float32)
        if self.estimator == "exact":  # another worker's sequences may be longer
            directions = tf.reduce_max(replicas.gather(directions[None]))
        return totals, directions


def _numbered(batch: Batch | SplitBatch, first: int, most: int) -> Iterable[Tree]:
    """`batch` with its rows' numbers, which decide their sampled labels."""
    if isinstance(batch, SplitBatch):
        return batch.numbered(first).pieces(most)
    return [(batch, first + np.arange(rows_of(batch), dtype=np.int64))]
