"""`FisherModel.fit_fragments`: choosing a strength and consolidating after each fragment."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arguments import check_amount
from ..fisher.memory import Evidence
from . import _snapshot
from ._checks import NotFiniteError
from ._fragment import Fragment
from ._fragment_fit import FitSettings, validate
from ._sequence import FragmentSequence, History

if TYPE_CHECKING:
    from .fisher_model import FisherModel


class FisherSequence(FragmentSequence):
    """Adds the Fisher of each fragment to the penalty.

    Each round rebuilds the sum from what the model knew before the call, and is penalised by the
    previous round's sum until it ends. So no fragment counts twice.
    """

    model: "FisherModel"

    def __init__(
        self,
        *arguments: Any,
        strengths: Sequence[float] | None,
        monitor: str,
        max_examples: int | None,
    ) -> None:
        super().__init__(*arguments)
        self._monitor, self._max_examples = monitor, max_examples
        self._strengths = None
        self._before: Evidence | None = None
        self._rebuilt: Evidence | None = None
        if strengths is None:
            return
        self._strengths = sorted({check_amount("strengths", value) for value in strengths})
        if not self._strengths:
            raise ValueError("`strengths` is empty. Pass at least one, or leave it out.")
        if self.settings.validation is None:
            raise ValueError(
                "`strengths` are compared on `validation_data`, which should cover the earlier "
                "fragments too. Pass it, or leave `strengths` out and set `strength`."
            )
        if self._strengths[-1] > 0:
            self.model._trace_penalty()

    def learn(self, fragment: Fragment, settings: FitSettings, round_: int) -> History:
        model, memory = self.model, self.model._memory
        if self._strengths is None or memory.is_empty:
            history = self.train(fragment, settings)
            history.strength_scores = {}
        else:
            history = self._train_best(fragment, settings, self._strengths)
        history.strength = model.strength
        evidence = model._measure(fragment, None, self._max_examples, checked=True)
        if self._rebuilt is None:
            memory.evidence = memory.evidence.then(evidence, model.decay)
        else:
            self._rebuilt = self._rebuilt.then(evidence, model.decay)
        model._end_fragment()
        return history

    def _train_best(
        self, fragment: Fragment, settings: FitSettings, strengths: list[float]
    ) -> History:
        """Train once per strength from the same state, and keep the best on the validation data."""
        model = self.model
        variables = _snapshot.training_variables(model)
        start = _snapshot.read(variables)
        scores: dict[float, float] = {}
        best = None
        for strength in strengths:
            _snapshot.write(variables, start)
            model.strength = strength
            try:
                history = self.train(fragment, replace(settings, verbose=0))
            except NotFiniteError:
                if best is None and strength == strengths[-1]:
                    raise
                self.say(f"  strength {strength:g}: diverged")
                continue
            score, cost = self._score(validate(model, settings))
            scores[strength] = score
            self.say(f"  strength {strength:g}: {self._monitor} {score:.4f}")
            if best is None or cost <= best[0]:  # a tie goes to the stronger penalty
                best = cost, strength, history, _snapshot.read(variables)
        assert best is not None
        _, strength, history, state = best
        self.say(f"  chose strength {strength:g}")
        if "callbacks" in settings.others and strength != strengths[-1]:
            # What the callbacks saved or logged last must be the run that is kept.
            _snapshot.write(variables, start)
            model.strength = strength
            history = self.train(fragment, replace(settings, verbose=0))
        else:
            _snapshot.write(variables, state)
        history.strength_scores = scores
        return history

    def _score(self, logs: dict[str, Any]) -> tuple[float, float]:
        """The monitored value, and the same with a sign such that lower is better."""
        name = self._monitor.removeprefix("val_")
        if name not in logs:
            raise ValueError(
                f"`monitor` must be one of {[f'val_{key}' for key in logs]}. "
                f"Received: {self._monitor!r}"
            )
        score = float(np.mean(logs[name]))
        rises = any(word in name.lower() for word in _HIGHER_IS_BETTER) and not name.endswith(
            "loss"
        )
        return score, math.inf if math.isnan(score) else -score if rises else score

    def begin_round(self, round_: int) -> None:
        if round_ == 0 and self.rounds > 1:
            self._before = self.model._memory.evidence
        self._rebuilt = self._before if round_ else None

    def end_round(self, round_: int) -> None:
        if self._rebuilt is not None:
            self.model._memory.evidence = self._rebuilt

    def held_arrays(self) -> list[np.ndarray]:
        held = [each for each in (self._before, self._rebuilt) if each is not None]
        return [array for each in held for array in (*each.sums, each.counts)]

    def restore(self, held_arrays: list[np.ndarray]) -> None:
        size = len(self.model._memory.structure.sums) + 1
        parts = [held_arrays[start : start + size] for start in (0, size)]
        self._before, self._rebuilt = (Evidence(p[:-1], p[-1]) if p else None for p in parts)

    def job(self) -> dict[str, Any]:
        model = self.model
        return super().job() | {
            "strengths": self._strengths or [model.strength],
            "monitor": self._monitor,
            "max_examples": self._max_examples,
            **{name: getattr(model, name) for name in _SETTINGS},
        }


_HIGHER_IS_BETTER = ("acc", "auc", "precision", "recall", "f1", "fbeta", "r2", "iou", "io_u")
_SETTINGS = ("structure", "estimator", "decay", "trace_strength", "damping")
