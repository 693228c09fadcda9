"""Keras's training, test and prediction steps, made exact on any number of replicas."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from ..aliases import Logs, Tree
from . import internals, replicas
from .loss_terms import loss_terms
from .strategies import WholeBatches, for_optimizer, predict_function, step_function


class ReplicatedModel(keras.Model):
    """A model whose loss, logs and gradient are those of the global batch, however it is cut."""

    train_function: Callable[[Any], Any] | None
    test_function: Callable[[Any], Any] | None
    predict_function: Callable[[Any], Any] | None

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
        rows = replicas.total(tf.cast(replicas.rows(batch), tf.float32))
        mean.update_state(part * replicas.count(), sample_weight=rows)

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
        trackers = internals.output_loss_trackers(self)
        if replicas.count() == 1 and not trackers:
            return super().compute_loss(x, y, y_pred, sample_weight, training)
        # Keras divides by the number of replicas, which is right only for equal, unmasked parts.
        # And in each output's own log, it weighs a batch by its rows only if the trace knows them.
        share = replicas.share(y_pred)
        terms = loss_terms(self, y, y_pred, sample_weight)
        parts = [tf.cast(term.replica_part(share), tf.float32) for term in terms]
        for tracker, part in zip(trackers, parts, strict=False):
            self._log_part(tracker, part, y_pred)
        added = sum(tf.reduce_sum(tf.cast(loss, tf.float32)) for loss in self.losses)
        return share * added + sum(t.weight * part for t, part in zip(terms, parts, strict=True))

    def compute_metrics(self, x: Tree, y: Tree, y_pred: Tree, sample_weight: Tree = None) -> Any:
        return super().compute_metrics(*replicas.own((x, y, y_pred, sample_weight)))

    def get_metrics_result(self) -> Logs:
        result = super().get_metrics_result
        if replicas.count() == 1:
            return result()
        return tf.distribute.get_replica_context().merge_call(lambda _: result())

    @property
    def distribute_strategy(self) -> Any:
        strategy = super().distribute_strategy
        return WholeBatches(strategy) if strategy.num_replicas_in_sync > 1 else strategy

    def make_train_function(self, force: bool = False) -> None:
        if self.distribute_strategy.num_replicas_in_sync == 1:
            super().make_train_function(force)
        elif force or self.train_function is None:
            self.train_function = step_function(self, self.train_step)

    def make_test_function(self, force: bool = False) -> None:
        if self.distribute_strategy.num_replicas_in_sync == 1:
            super().make_test_function(force)
        elif force or self.test_function is None:
            self.test_function = step_function(self, self.test_step)

    def make_predict_function(self, force: bool = False) -> None:
        if self.distribute_strategy.num_replicas_in_sync == 1:
            super().make_predict_function(force)
        elif force or self.predict_function is None:
            self.predict_function = predict_function(self)
