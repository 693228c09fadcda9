"""Choosing a strength in one pass: each keeps a run of its own, and the model is the best so far.

Keeping only each fragment's best run would be short-sighted. Validation data covers fragments that
are still to come, and a weak penalty looks good on those at the lasting cost of earlier ones. On
data without shift, a strong penalty looks good for the noise that it removes, and stops learning.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from keras.callbacks import History

from ..arguments import check_amount
from ..models import snapshot
from ..models.rivals import Rivals, State
from .checks import NotFiniteError
from .fitting import FitSettings, validate

if TYPE_CHECKING:
    from ..models.fisher_model import FisherModel

_HIGHER_IS_BETTER = ("acc", "auc", "precision", "recall", "f1", "fbeta", "r2", "iou", "io_u")


class _Run(NamedTuple):
    state: State
    history: History
    score: float


class StrengthSearch:
    """Compares `strengths` by the validation log named `monitor`. `say` prints progress."""

    def __init__(
        self,
        model: "FisherModel",
        strengths: Sequence[float],
        monitor: str,
        say: Callable[[str], None],
    ) -> None:
        self.strengths = sorted({check_amount("strengths", value) for value in strengths})
        if not self.strengths:
            raise ValueError("`strengths` is empty. Pass at least one, or leave it out.")
        self._model, self._monitor, self._say = model, monitor, say
        self._log = monitor.removeprefix("val_")
        rises = any(word in self._log.lower() for word in _HIGHER_IS_BETTER)
        self._sign = -1 if rises and not self._log.endswith("loss") else 1
        if self.strengths[-1] > 0:
            model._enable_penalty()

    def advance(self, learn: Callable[[FitSettings], History], settings: FitSettings) -> History:
        """Take each strength's run through one more fragment, and leave the model at the best."""
        model = self._model
        variables = snapshot.training_variables(model)
        if model._memory.is_empty:  # there is no penalty yet, so one run serves all
            history = learn(settings)
            self._score(settings)  # refuses a wrong `monitor` early
            shared = dict.fromkeys(self.strengths[1:], snapshot.read(variables))
            model._rivals = Rivals.of(model, shared)
            return history

        starts = dict.fromkeys(self.strengths, snapshot.read(variables))
        starts |= model._rivals.current(model).states

        def run(strength: float) -> _Run:
            snapshot.write(variables, starts[strength])
            model.strength = strength
            history = learn(replace(settings, verbose=0))
            return _Run(snapshot.read(variables), history, self._score(settings))

        runs = self._surviving(run)
        best = min(reversed(runs), key=lambda strength: self._cost(runs[strength].score))
        self._say(f"  chose strength {best:g}")
        if "callbacks" in settings.others and best != self.strengths[-1]:
            runs[best] = run(best)  # what callbacks saved or logged last must be the kept run
        state, history, _ = runs[best]
        snapshot.write(variables, state)
        history.strength_scores = {strength: each.score for strength, each in runs.items()}
        model._rivals = Rivals.of(model, {s: each.state for s, each in runs.items() if s != best})
        return history

    def _surviving(self, run: Callable[[float], _Run]) -> dict[float, _Run]:
        """A strength whose training diverges starts again from the leader at the next fragment."""
        runs = {}
        for strength in self.strengths:
            try:
                runs[strength] = run(strength)
            except NotFiniteError:
                if not runs and strength == self.strengths[-1]:
                    raise
                self._say(f"  strength {strength:g}: diverged")
            else:
                self._say(f"  strength {strength:g}: {self._monitor} {runs[strength].score:.4f}")
        return runs

    def _score(self, settings: FitSettings) -> float:
        logs = validate(self._model, settings)
        if self._log not in logs:
            raise ValueError(
                f"`monitor` must be one of {[f'val_{name}' for name in logs]}. "
                f"Received: {self._monitor!r}"
            )
        return float(np.mean(logs[self._log]))

    def _cost(self, score: float) -> float:
        return math.inf if math.isnan(score) else self._sign * score
