"""What happens to the optimizer between fragments."""

import contextlib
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
        self._rates: tuple[float, float] | None = None  # before the callbacks, and after

    def _rate(self) -> float | None:
        rate = self.optimizer.learning_rate
        return float(rate.numpy()) if isinstance(rate, keras.Variable) else None

    @contextlib.contextmanager
    def noting_the_rate(self) -> Iterator[None]:
        """Any change to the rate within the block is a callback's."""
        before = self._rate_without_callbacks()
        try:
            yield
        finally:
            after = self._rate()
            self._rates = None if before is None or after is None else (before, after)

    def _rate_without_callbacks(self) -> float | None:
        """A rate that the user has set since the last `fit` stands."""
        rate = self._rate()
        return self._rates[0] if self._rates and self._rates[1] == rate else rate

    def restore_rate(self) -> None:
        if self._rates is not None and (rate := self._rate_without_callbacks()) is not None:
            self.optimizer.learning_rate = rate
        self._rates = None

    def restart(self) -> None:
        """Forget the momenta and the number of steps, so that a schedule begins again."""
        self.restore_rate()
        if not self.optimizer.built:
            return
        if self._fresh is None:
            with self._model.distribute_strategy.scope():
                fresh = type(self.optimizer).from_config(self.optimizer.get_config())
                fresh.build(internals.updated_by(self.optimizer))
            self._fresh = [np.ravel(variable.numpy())[0] for variable in fresh.variables]
        rate = self.optimizer.learning_rate
        for variable, fill in zip(self.optimizer.variables, self._fresh, strict=True):
            if variable is not rate:
                variable.assign(np.full(variable.shape, fill))

    def warn_of_a_spent_schedule(self) -> None:
        schedule = internals.schedule_of(self.optimizer)
        step = int(self.optimizer.iterations.numpy())
        if schedule is None or step == 0:
            return
        highest = max(float(schedule(past)) for past in np.linspace(0, step, 8).astype(int))
        coming = [float(schedule(step + ahead)) for ahead in (0, 1, step // 3, step, 10 * step)]
        has_ended = hasattr(schedule, "decay_steps") and len(set(coming)) == 1
        if max(coming) < highest * (1 if has_ended else _SPENT):
            warnings.warn(
                f"The learning rate schedule {type(schedule).__name__} has run out on the earlier "
                f"fragments, so this one trains at a rate of {coming[0]:.2g}. Pass "
                "`restart_optimizer=True` to `fit_fragments`, or compile with a new optimizer, to "
                "give each fragment the schedule from its start.",
                stacklevel=2,
            )
