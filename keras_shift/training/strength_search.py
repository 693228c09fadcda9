"""Choosing a strength in one pass: each keeps a run of its own, and the model is the best so far.

Keeping only each fragment's best run would be short-sighted. Validation data covers fragments that
are still to come, and a weak penalty looks good on those at the lasting cost of earlier ones. On
data without shift, a strong penalty looks good for the noise that it removes, and stops learning.

The runs that are not in the lead are the section `runs` of the learner's state.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from keras.callbacks import History

from ..aliases import State
from ..arguments import check_amount, check_choice
from ..states import section, state_checksum, under, without
from .checks import DivergenceError
from .fit_data import FitData
from .learner import Learner, learn
from .settings import FitSettings


def with_runs(leader: State, runs: Mapping[float, State]) -> State:
    """`leader` with the other strengths' runs, which are valid until it changes."""
    state = without(leader, "runs")
    if runs:
        state["runs:leader"] = np.array(_checksum(leader))
    for number, (strength, run) in enumerate(runs.items()):
        state |= under(f"runs:{number}", without(run, "runs") | {"strength": np.array(strength)})
    return state


def runs_of(state: State) -> dict[float, State]:
    """Undo `with_runs`. There are none if the leader has changed in a way that they did not."""
    runs = section(state, "runs")
    if not runs or int(runs["leader"]) != _checksum(state):
        return {}
    names = dict.fromkeys(key.split(":")[0] for key in runs if key != "leader")
    return {float(runs[f"{name}:strength"]): section(runs, name) for name in names}


def _checksum(state: State) -> int:
    return state_checksum(without(state, "runs", "random"))  # a file keeps no random state


class _Run(NamedTuple):
    state: State
    history: History
    score: float


class StrengthSearch:
    """Compares `strengths` by the validation log named `monitor`.

    Args:
        mode: `"min"`, `"max"`, or `"auto"` to ask `higher_is_better`.
        higher_is_better: What the metric of a name says of itself, or None.
    """

    def __init__(
        self,
        strengths: Sequence[float],
        monitor: str,
        mode: str,
        higher_is_better: Callable[[str], bool | None],
    ) -> None:
        self.strengths = sorted({check_amount("strengths", value) for value in strengths})
        if not self.strengths:
            raise ValueError("`strengths` is empty. Pass at least one, or leave it out.")
        self._monitor, self._log = monitor, monitor.removeprefix("val_")
        self._mode = check_choice("mode", mode, ("auto", "min", "max"))
        self._higher_is_better = higher_is_better

    def identity(self) -> dict[str, Any]:
        return {"strengths": self.strengths, "monitor": self._monitor, "mode": self._mode}

    def learn(self, learner: Learner, fragment: FitData, settings: FitSettings) -> History:
        """Take each strength's run through one more fragment, and leave the learner at the best."""
        start = learner.state()
        if start["fragments_seen"] == 0:  # there is no penalty yet, so one run serves all
            self._cost(self._score(learner, settings))  # refuses a wrong `monitor` early
            history = learn(learner, fragment, settings)
            state = learner.state()
            learner.restore(with_runs(state, dict.fromkeys(self.strengths[1:], state)))
            return history

        starts = dict.fromkeys(self.strengths, without(start, "runs")) | runs_of(start)

        def run(strength: float) -> _Run:
            learner.restore(starts[strength] | {"strength": np.array(strength)})
            history = learn(learner, fragment, replace(settings, verbose=0))
            return _Run(learner.state(), history, self._score(learner, settings))

        runs = self._surviving(run, settings)
        best = min(reversed(runs), key=lambda strength: self._cost(runs[strength].score))
        settings.say(f"  chose strength {best:g}")
        if settings.callbacks and best != self.strengths[-1]:
            runs[best] = run(best)  # what callbacks saved or logged last must be the kept run
        state, history, _ = runs[best]
        history.strength_scores = {strength: each.score for strength, each in runs.items()}
        learner.restore(with_runs(state, {s: each.state for s, each in runs.items() if s != best}))
        return history

    def _surviving(self, run: Callable[[float], _Run], settings: FitSettings) -> dict[float, _Run]:
        """A strength whose training diverges starts again from the leader at the next fragment."""
        runs = {}
        for strength in self.strengths:
            try:
                runs[strength] = run(strength)
            except DivergenceError:
                if not runs and strength == self.strengths[-1]:
                    raise
                settings.say(f"  strength {strength:g}: diverged")
            else:
                settings.say(f"  strength {strength:g}: {self._monitor} {runs[strength].score:.4f}")
        return runs

    def _score(self, learner: Learner, settings: FitSettings) -> float:
        logs = learner.validate(settings)
        if self._log not in logs:
            raise ValueError(
                f"`monitor` must be one of {[f'val_{name}' for name in logs]}. "
                f"Received: {self._monitor!r}"
            )
        return float(np.mean(logs[self._log]))

    def _cost(self, score: float) -> float:
        rises = self._higher_is_better(self._log) if self._mode == "auto" else self._mode == "max"
        if rises is None:
            raise ValueError(
                f"The metric {self._log!r} does not say whether higher or lower is better. Pass "
                '`mode="max"` or `mode="min"`.'
            )
        return math.inf if math.isnan(score) else -score if rises else score
