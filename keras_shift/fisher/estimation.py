"""One pass over a fragment that sums its Fisher."""

from collections.abc import Iterable, Sequence
from typing import Any

import keras
import tensorflow as tf

from ..compat import replicas
from ..compat.interception import full_precision
from ..compat.loss_terms import LossTerm
from .gradients import ExampleGradients, ForwardPass
from .likelihoods import RowNoise, exact_directions
from .plan import Plan
from .structure import Structure

ESTIMATORS = ("auto", "exact", "sampled", "empirical")
FEW_DIRECTIONS = 8
_WORKING_FLOATS = 2**26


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
    """Sums `structure.measure` over batches, split across the model's replicas. Traced once."""

    def __init__(
        self, model: keras.Model, plan: Plan, structure: Structure, estimator: str
    ) -> None:
        self._model, self._plan, self._structure = model, plan, structure
        self._estimator = estimator
        self._traced: dict[str, Any] = {}

    def batch_size(self, wanted: int | None) -> int:
        """At most `wanted` rows, and few enough that their gradients fit a fixed budget."""
        floats = self._plan.floats_per_example + self._structure.floats_per_example()
        if self._plan.batch_layers:  # the batch sets their statistics, so it must not vary
            return wanted or 32
        most = max(2, _WORKING_FLOATS // max(floats, 1))
        return min(wanted or 512, most * self._model.distribute_strategy.num_replicas_in_sync)

    def run(self, batches: Iterable[Any], seed: int) -> tuple[list[tf.Tensor], int]:
        """The sums over `batches`, and the number of rows."""
        sums = [tf.zeros(variable.shape) for variable in self._structure.sums]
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
        return sums, rows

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
            with full_precision(self._model.network):
                added, directions = replicas.run(
                    self._model.distribute_strategy,
                    self._measure,
                    (whole, numbers),
                    direction,
                    seed,
                )
            return [total + more for total, more in zip(sums, added, strict=True)], directions

        signature = [
            [tf.TensorSpec(variable.shape) for variable in self._structure.sums],
            specs,
            tf.TensorSpec([None], tf.int64),
            tf.TensorSpec([], tf.int32),
            tf.TensorSpec([], tf.int64),
        ]
        function = tf.function(step, autograph=False).get_concrete_function(*signature)
        self._traced[key] = specs, function
        return function

    def _measure(self, rows: Any, direction: tf.Tensor, seed: tf.Tensor) -> Any:
        batch, numbers = rows
        forward = ForwardPass(
            self._model, self._plan, batch, self._estimator, RowNoise(seed, numbers)
        )
        added = self._structure.measure(ExampleGradients(forward, direction))
        return [
            replicas.total(tf.cast(more, tf.float32)) for more in added
        ], forward.directions.count()


def _tensor(leaf: Any) -> Any:
    return leaf if tf.is_tensor(leaf) else tf.convert_to_tensor(leaf)


def _spec(leaf: Any) -> tf.TypeSpec:
    shape = [None, *leaf.shape[1:]]
    if isinstance(leaf, tf.SparseTensor):
        return tf.SparseTensorSpec(shape, leaf.dtype)
    if isinstance(leaf, tf.RaggedTensor):
        return tf.RaggedTensorSpec(shape, leaf.dtype, leaf.ragged_rank)
    return tf.TensorSpec(shape, leaf.dtype)
