"""Keras's training, test and prediction steps, made exact on any number of replicas."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import keras
import tensorflow as tf

from ..aliases import Logs, Tree
from . import internals, padding, replicas
from .loss_terms import loss_terms
from .shares import for_keras
from .strategies import (
    BatchSize,
    WholeBatches,
    for_optimizer,
    predict_function,
    shaped_like,
    sparing_xla,
    step_function,
)


class ReplicatedModel(keras.Model):
    """A model whose loss, logs and gradient are those of the global batch, however it is cut."""

    train_function: Callable[[Any], Any] | None
    test_function: Callable[[Any], Any] | None
    predict_function: Callable[[Any], Any] | None

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._train_size, self._test_size = BatchSize(), BatchSize()

    def train_step(self, data: Tree) -> Logs:
        return self._descend(*keras.utils.unpack_x_y_sample_weight(data))

    def _descend(
        self, x: Tree, y: Tree, sample_weight: Tree, reweight: Callable[[Tree], Tree] | None = None
    ) -> Logs:
        """One training step. `reweight` maps the predictions to the loss's sample weights."""
        with tf.GradientTape() as tape:
            y_pred = self(x, training=True)
            weights = sample_weight if reweight is None else reweight(y_pred)
            loss = self.optimizer.scale_loss(self._logged_loss(x, y, y_pred, weights, True))
        self._apply(tape.gradient(loss, self.trainable_weights))
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def _logged_loss(
        self, x: Tree, y: Tree, y_pred: Tree, sample_weight: Tree, training: bool
    ) -> Any:
        """Compute and log this replica's part of the loss. The parts add up to the batch's loss."""
        loss = self.compute_loss(x, y, y_pred, sample_weight, training=training)
        self._log_part(internals.loss_tracker(self), loss, x)
        return loss

    def _log_part(self, mean: keras.Metric, part: tf.Tensor, batch: Tree) -> None:
        """Add the sum of the replicas' `part` to a running mean over rows."""
        is_real = padding.real_rows()
        rows = replicas.rows(batch) if is_real is None else tf.math.count_nonzero(is_real)
        weight = replicas.total(tf.cast(rows, tf.float32))
        mean.update_state(part * replicas.count(), sample_weight=weight)

    def _apply(self, gradients: list[Any]) -> None:
        """Step on this replica's loss-scaled gradients, one per trainable weight."""
        if gradients:
            self.optimizer.apply(for_optimizer(self.optimizer, gradients), self.trainable_weights)

    def test_step(self, data: Tree) -> Logs:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        y_pred = self(x, training=False)
        self._logged_loss(x, y, y_pred, sample_weight, training=False)
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def compute_loss(
        self,
        x: Tree = None,
        y: Tree = None,
        y_pred: Tree = None,
        sample_weight: Tree = None,
        training: bool = True,
    ) -> Any:
        trackers, is_real = internals.output_loss_trackers(self), padding.real_rows()
        if replicas.count() == 1 and not trackers and is_real is None:
            return super().compute_loss(x, y, y_pred, sample_weight, training)
        # Keras divides by the number of replicas, which is right only for equal, unmasked parts.
        # And in each output's own log, it weighs a batch by its rows only if the trace knows them.
        share = replicas.share(y_pred)
        terms = [replace(t, is_real=is_real) for t in loss_terms(self, y, y_pred, sample_weight)]
        parts = [tf.cast(term.replica_part(share), tf.float32) for term in terms]
        for tracker, part in zip(trackers, parts, strict=False):
            self._log_part(tracker, part, y_pred)
        added = sum(tf.reduce_sum(tf.cast(loss, tf.float32)) for loss in self.losses)
        return share * added + sum(t.weight * part for t, part in zip(terms, parts, strict=True))

    def compute_metrics(self, x: Tree, y: Tree, y_pred: Tree, sample_weight: Tree = None) -> Any:
        if (is_real := padding.real_rows()) is None:
            return super().compute_metrics(*replicas.own((x, y, y_pred, sample_weight)))
        (term,) = loss_terms(self, y, y_pred, sample_weight)
        counts = tf.cast(is_real, tf.float32)
        weights = 1.0 if sample_weight is None else tf.reshape(term.sample_weight, [-1])
        both = counts, counts * tf.cast(weights, tf.float32)
        for metrics, weight in zip(internals.compiled_metrics(self), both, strict=True):
            for metric in metrics:
                metric.update_state(term.y_true, term.y_pred, weight)
        return self.get_metrics_result()

    def get_metrics_result(self) -> Logs:
        result = super().get_metrics_result
        if replicas.count() == 1:
            return result()
        return tf.distribute.get_replica_context().merge_call(lambda _: result())

    @property
    def distribute_strategy(self) -> Any:
        strategy = super().distribute_strategy
        return WholeBatches(strategy) if strategy.num_replicas_in_sync > 1 else strategy

    def evaluate(
        self, x: Any = None, y: Any = None, batch_size: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        """Score as `keras.Model.evaluate` does, with the same arguments."""
        x = for_keras(x, self.distribute_strategy)
        with self._test_size.during(x, batch_size):
            return super().evaluate(x, y, batch_size, *args, **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        """Predict as `keras.Model.predict` does, with the same arguments."""
        return super().predict(for_keras(x, self.distribute_strategy), *args, **kwargs)

    def _symbolic_build(self, iterator: Any = None, data_batch: Tree = None) -> None:
        super()._symbolic_build(iterator, shaped_like(data_batch))

    def make_train_function(self, force: bool = False) -> None:
        if force or self.train_function is None:
            super().make_train_function(force)
            self.train_function = self._function(
                self.train_step, self.train_function, self._train_size
            )

    def make_test_function(self, force: bool = False) -> None:
        if force or self.test_function is None:
            super().make_test_function(force)
            self.test_function = self._function(self.test_step, self.test_function, self._test_size)

    def _function(self, step: Callable[[Tree], Logs], stock: Any, size: BatchSize) -> Any:
        if self.distribute_strategy.num_replicas_in_sync > 1:
            return step_function(self, step)
        return sparing_xla(self, step, stock, size)

    def make_predict_function(self, force: bool = False) -> None:
        if self.distribute_strategy.num_replicas_in_sync == 1:
            super().make_predict_function(force)
        elif force or self.predict_function is None:
            self.predict_function = predict_function(self)
