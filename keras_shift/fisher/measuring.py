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
        weights: The network's weights.
        like: A posterior with the blocks to measure.
        batch: The shapes and dtypes of a batch.
        outputs: The network's symbolic outputs for it.
        estimator: One of `ESTIMATORS`.
    """

    def __init__(
        self,
        model: keras.Model,
        weights: Weights,
        like: Posterior,
        batch: Batch,
        outputs: Tree,
        estimator: str,
    ) -> None:
        self._model, self._weights, self._inputs = model, weights, batch[0]
        self._blocks = [
            block.map(lambda array: tf.TensorSpec(array.shape)) for block in like.blocks
        ]
        self._keys = [key for key in weights.variables if key in like.shapes]
        self._anchored = list(like.anchor)
        self._terms = loss_terms(model, batch[1], outputs, None)
        self._estimator = resolve_estimator(estimator, self._terms)
        self._traced: dict[str, Any] = {}

    @cached_property
    def plan(self) -> Plan:
        """Making it takes a trace of its own, so read it once before a step is traced."""
        variables = [self._weights.variables[key] for key in self._keys]
        return make_plan(self._weights.network, variables, self._inputs)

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

    def measure(self, batches: Iterable[Batch], seed: int) -> Posterior:
        """What `batches` teach as one fragment, anchored at the present weights."""
        sums = [block.map(lambda spec: tf.zeros(spec.shape)).arrays for block in self._blocks]
        key, rows = tf.constant(seed, tf.int64), 0
        for batch in batches:
            size = int(replicas.rows(batch))
            numbers = tf.range(rows, rows + size, dtype=tf.int64)
            present = tuple(_tensor(leaf) for leaf in keras.tree.flatten(batch) if leaf is not None)
            step = self._step_for(batch)
            direction, directions = 0, 1
            while direction < directions:
                sums, directions = step(sums, present, numbers, tf.constant(direction), key)
                direction, directions = direction + 1, int(directions)
            rows += size
        blocks = tuple(
            replace(block, arrays=arrays).map(np.asarray)
            for block, arrays in zip(self._blocks, sums, strict=True)
        )
        return Posterior(self._weights.read(self._anchored), blocks, float(rows), float(rows), 1.0)

    def mean_trace(self, batch: Batch) -> tf.Tensor:
        """This replica's part of the global batch's mean trace. Differentiable."""
        estimator = self._estimator
        directions = exact_directions(self._terms) if estimator == "exact" else 1
        if estimator == "sampled" or directions is None or directions > _MOST_TRACE_DIRECTIONS:
            estimator, directions = "signs", 1  # drawn labels would bias the gradient
        trace = summed_trace(self._model, self.plan, batch, estimator, directions)
        return replicas.share(batch) * trace / tf.cast(replicas.rows(batch), tf.float32)

    def _step_for(self, batch: Any) -> Any:
        leaves = keras.tree.flatten(batch)
        specs = tuple(_spec(leaf) for leaf in leaves if leaf is not None)
        absent = [leaf is None for leaf in leaves]
        layout = keras.tree.map_structure(lambda _: 0, batch)
        key = str((layout, absent, [(s.dtype, s.shape.rank) for s in specs]))
        if key in self._traced:
            known, function = self._traced[key]
            if all(old.is_compatible_with(new) for old, new in zip(known, specs, strict=True)):
                return function
            # Sequences of another length: trace once more, for any length.
            specs = tuple(
                old.most_specific_common_supertype([new])
                for old, new in zip(known, specs, strict=True)
            )

        def step(sums: Any, present: Any, numbers: Any, direction: Any, seed: Any) -> Any:
            given = iter(present)
            whole = keras.tree.pack_sequence_as(
                layout, [None if no else next(given) for no in absent]
            )
            with full_precision(self._weights.network):
                added, directions = replicas.run(
                    self._model.distribute_strategy,
                    self._measure_replica,
                    (whole, numbers),
                    direction,
                    seed,
                )
            return tf.nest.map_structure(tf.add, sums, added), directions

        signature = [
            [block.arrays for block in self._blocks],
            specs,
            tf.TensorSpec([None], tf.int64),
            tf.TensorSpec([], tf.int32),
            tf.TensorSpec([], tf.int64),
        ]
        function = tf.function(step, autograph=False).get_concrete_function(*signature)
        self._traced[key] = specs, function
        return function

    def _measure_replica(self, rows: Any, direction: tf.Tensor, seed: tf.Tensor) -> Any:
        batch, numbers = rows
        noise = RowNoise(seed, numbers)
        forward = ForwardPass(self._model, self.plan, batch, self._estimator, noise)
        gradients, variables = ExampleGradients(forward, direction), self._weights.variables
        added = [b.measure(gradients, [variables[key] for key in b.shapes]) for b in self._blocks]
        totals = tf.nest.map_structure(
            lambda sum_: replicas.total(tf.cast(sum_, tf.float32)), added
        )
        return totals, forward.directions.count()


def _tensor(leaf: Any) -> Any:
    return leaf if tf.is_tensor(leaf) else tf.convert_to_tensor(leaf)


def _spec(leaf: Any) -> tf.TypeSpec:
    shape = [None, *leaf.shape[1:]]
    if isinstance(leaf, tf.SparseTensor):
        return tf.SparseTensorSpec(shape, leaf.dtype)
    if isinstance(leaf, tf.RaggedTensor):
        return tf.RaggedTensorSpec(shape, leaf.dtype, leaf.ragged_rank)
    return tf.TensorSpec(shape, leaf.dtype)
