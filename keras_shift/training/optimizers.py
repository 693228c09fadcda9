"""What happens to the optimizer between fragments."""

import contextlib
import math
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from ..compat import internals

_SPENT = 0.01  # of the schedule's highest rate


class OptimizerControl:
    """Restarts the optimizer of `model`, and undoes what callbacks did to its learning rate."""

    def __init__(self, model: keras.Model) -> None:
        self._model, self.optimizer = model, model.optimizer
        self._fresh: list[Any] | None = None
        self._before = self._after = math.nan  # the rate before the callbacks, and after
        self._is_fitting = False

    def _rate(self) -> float:
        """NaN for a schedule."""
        rate = self.optimizer.learning_rate
        return float(rate.numpy()) if isinstance(rate, keras.Variable) else math.nan

    @property
    def rates(self) -> np.ndarray:
        """What is known of the callbacks' changes, for a model's state."""
        return np.array([self._before, self._rate() if self._is_fitting else self._after])

    @rates.setter
    def rates(self, rates: np.ndarray) -> None:
        self._before, self._after = map(float, rates)

    @contextlib.contextmanager
    def noting_the_rate(self) -> Iterator[None]:
        """Any change to the rate within the block is a callback's."""
        if self._after != self._rate():  # a rate that the user has set since the last `fit` stands
            self._before = self._rate()
        self._is_fitting = True
        try:
            yield
        finally:
            self._after, self._is_fitting = self._rate(), False

    def restore_rate(self) -> None:
        if self._after == self._rate():
            self.optimizer.learning_rate = self._before
        self._before = self._after = math.nan

    def restart(self) -> None:
        """Forget the momenta and the number of steps, so that a schedule begins again."""
        self.restore_rate()
        if not self.optimizer.built:
            return
        if self._fresh is None:
            with self._model.distribute_strategy.scope():
                fresh = internals.fresh_optimizer(self.optimizer)
                fresh.build(internals.updated_by(self.optimizer))
            self._fresh = [np.ravel(variable.numpy())[0] for variable in fresh.variables]
        rate = self.optimizer.learning_rate
        for variable, fill in zip(self.optimizer.variables, self._fresh, strict=True):
            if variable is not rate:
                variable.assign(np.full(variable.shape, fill))

    def warn_of_a_spent_schedule(self, steps: int) -> None:
        """Before a fragment of about `steps` steps."""
        schedule = internals.schedule_of(self.optimizer)
        step = int(self.optimizer.iterations.numpy())
        if schedule is None or step == 0:
            return
        highest = max(float(schedule(past)) for past in np.linspace(0, step, 8).astype(int))
        ahead = np.linspace(step, step + max(steps, 1), 16).astype(int)
        coming = [float(schedule(each)) for each in ahead]
        has_ended = hasattr(schedule, "decay_steps") and coming[0] == float(schedule(10 * step))
        if np.mean(coming) < 0.999 * highest * (
            1 if has_ended and len(set(coming)) == 1 else _SPENT
        ):
            warnings.warn(
                f"The learning rate schedule {type(schedule).__name__} has run out on the earlier "
                f"fragments, so this one trains at a rate of {np.mean(coming):.2g}. Pass "
                "`restart_optimizer=True` to `fit_fragments`, or compile with a new optimizer, to "
                "give each fragment the schedule from its start.",
                stacklevel=2,
            )
