"""Noticing training that has run away, though every number is still finite."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras.callbacks import History

from ..aliases import Batch, Tree
from ..compat import internals, replicas
from ..compat.loss_terms import label_kind
from ..compat.specs import map_arrays
from ..compat.split_batch import gathered
from ..compat.strategies import on_replicas
from ..compat.variables import are_finite, value_of
from .checks import DivergenceError
from .fit_data import ArrayData, FitData, packed

# Rises of the loss, as multiples of where it began. A first fragment has no earlier one to ruin,
# and a deep network's first steps may well overshoot, so it is allowed more.
_MOST_RISE, _MOST_FIRST_RISE, _MOST_PEAK = 10, 100, 1000
_MOST_SWING = 3  # of an epoch's loss over an earlier one's
_SLIGHT, _NEARLY = 0.1, 0.9  # of the loss of a guess
_ROWS = 1024  # on which a suspicion is checked
_LARGE_INPUT = 1e4


class _Losses(NamedTuple):
    """What is known of a suspicious `fit`.

    Attributes:
        before: The mean loss before it, on this fragment and the earlier ones.
        after: That on this fragment after it.
        harm: The rise that it caused on the earlier ones.
        unit: About the loss of a guess.
        epochs: Each epoch's logged loss.
        is_guess: Whether the model does as well with the labels moved to other rows, or terribly.
    """

    before: float
    after: float
    harm: float
    unit: float
    epochs: list[float]
    is_guess: bool

    def judge(self, most_rise: float) -> None:
        """Raise or warn, if the losses call for it."""
        usual, total, epochs = max(self.before, self.unit), self.after + self.harm, self.epochs
        blew_up = max(epochs) > _MOST_PEAK * max(usual, min(epochs))
        swung = any(np.array(epochs) > _MOST_SWING * np.minimum.accumulate(epochs))
        ruined = self.harm > self.unit and (swung or total > self.before)
        if not total <= most_rise * usual or (self.is_guess and (blew_up or ruined)):
            raise DivergenceError(
                f"Training diverged: the loss went from {self.before:.3g} to {total:.3g}, so the "
                "model was put back as it was. Scale the inputs alike in every fragment, or lower "
                "the learning rate."
            )
        if self.is_guess and self.harm > _SLIGHT * self.unit:
            warnings.warn(
                "The model ended no better than a guess on this fragment, and has lost much of "
                "what the earlier ones taught. Check that its inputs are scaled, and its labels "
                "numbered, as theirs were; if so, lower the learning rate.",
                stacklevel=2,
            )


class DivergenceCheck:
    """Compares a model's loss before and after training."""

    def __init__(self, model: keras.Model, network: keras.Layer) -> None:
        self._model, self._network = model, network
        self._losses = {
            training: on_replicas(model, partial(self._step, training=training))
            for training in (False, True)
        }

    def _step(self, batch: Tree, training: bool) -> tf.Tensor:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(batch)
        # In this scope, Keras gives a regularizer only the values that are listed.
        regularized = [(v, v.value) for v in self._model.trainable_weights if v.regularizer]
        with keras.StatelessScope(regularized):
            y_pred = self._model(x, training=training)
            loss = self._model.compute_loss(x, y, y_pred, sample_weight, training=training)
        return replicas.total(tf.cast(tf.reduce_mean(loss), tf.float32))

    def run(
        self,
        train: Callable[[], History],
        fragment: FitData,
        batch_size: int,
        earlier_loss: Callable[[], float] | None,
    ) -> History:
        """Call `train`, and refuse its result if the loss has ended far above where it began.

        `earlier_loss` estimates how far the mean loss of the earlier fragments has risen, if any.
        """
        start = list(map(value_of, self._network.weights))
        history = train()
        if not are_finite(self._model.optimizer.variables):
            raise DivergenceError(
                "The optimizer's state overflowed, so the model was put back as it was. Scale the "
                "inputs and targets, or lower the learning rate."
            )
        most = _MOST_FIRST_RISE if earlier_loss is None else _MOST_RISE
        earlier_loss = earlier_loss or (lambda: 0.0)
        epochs, harm = history.history.get("loss", [0]), earlier_loss()
        example = fragment.example(batch_size)
        unit = self._unit([fragment.arrays if isinstance(fragment, ArrayData) else example])
        loss = self._loss(example, False)
        if (
            loss + harm <= most * unit
            and max(epochs) <= _MOST_PEAK * unit
            and (harm <= _SLIGHT * unit or loss < self._loss(_mismatched(example), False) / 2)
        ):
            return history  # one batch shows that it is sound

        batches = [example]
        if isinstance(fragment, ArrayData) or fragment.ends:
            batches = gathered(fragment.sample(batch_size, _ROWS, np.random.default_rng(0)))
        unit, after = max(unit, self._unit(batches)), self._mean_loss(batches)
        with self._at(start):
            before = abs(self._mean_loss(batches)) + earlier_loss()
        # Weights that blew up can also end in a dead network, which ignores its inputs.
        guess = self._mean_loss(list(map(_mismatched, batches)))
        is_guess = after > np.clip(_NEARLY * guess, _SLIGHT * unit, _MOST_RISE * unit)
        _Losses(before, after, harm, unit, epochs, is_guess).judge(most)
        return history

    def _unit(self, batches: list[Batch]) -> float:
        """About the loss of a guess: 1 for classes, and the mean square of real targets."""
        kinds = {label_kind(loss) for _, loss, _ in internals.compiled_losses(self._model)}
        is_classifier = bool(kinds - {None, "squared"})
        targets = [] if is_classifier else _numbers([y for _, y, _ in batches])
        weights = _numbers([weights for _, _, weights in batches])
        squares = max((float(np.mean(np.square(y, dtype=float))) for y in targets), default=1)
        return max(squares, 1) * max([1, *(float(each.mean()) for each in weights)])

    def _mean_loss(self, batches: list[Batch]) -> float:
        """The better of the two modes, since moving statistics can lag behind sound weights."""
        rows = [int(replicas.rows(batch)) for batch in batches]
        losses = ([self._loss(batch, training) for batch in batches] for training in (False, True))
        return min(float(np.average(each, weights=rows)) for each in losses)

    def _loss(self, batch: Batch, training: bool) -> float:
        return float(self._losses[training](packed(batch)))

    @contextlib.contextmanager
    def _at(self, values: list[np.ndarray]) -> Iterator[None]:
        present = self._network.get_weights()
        self._network.set_weights(values)
        try:
            yield
        finally:
            self._network.set_weights(present)


def _mismatched(batch: Batch) -> Batch:
    """`batch` with each row's labels moved to another row."""
    x, y, weights = batch
    order = np.random.default_rng(0).permutation(int(replicas.rows(batch)))
    y, weights = map_arrays(lambda a: a[order] if isinstance(a, np.ndarray) else a, (y, weights))
    return x, y, weights


def _numbers(structure: Tree) -> list[np.ndarray]:
    leaves = keras.tree.flatten(structure)
    return [a for a in leaves if isinstance(a, np.ndarray) and a.dtype.kind in "fiu" and a.size]


def advice_on_scale(fragment: FitData) -> str | None:
    """What to do, if `fragment` is on a scale that explains a failure."""
    x, y, _ = fragment.example(1024)
    for name, part in (("inputs", x), ("targets", y)):
        largest = max((float(np.abs(array).max()) for array in _numbers(part)), default=0)
        if largest > _LARGE_INPUT:
            return (
                f"The {name} reach {largest:.2g}, a scale on which training overflows or diverges, "
                "so the model was put back as it was. Scale them to about 1, alike in every "
                "fragment; `keras_shift.data.Scaler` does that for a table. Then, if need be, "
                "lower the learning rate."
            )
    return None
