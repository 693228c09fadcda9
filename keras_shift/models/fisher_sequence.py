"""`FisherModel.fit_fragments`: consolidating after each fragment, in one round or several."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from keras.callbacks import History

from ..fisher.memory import Evidence
from ..training.fitting import FitSettings
from ..training.rows import Fragment
from ..training.sequence import FragmentSequence
from ..training.strength_search import StrengthSearch
from .rivals import Rivals

if TYPE_CHECKING:
    from .fisher_model import FisherModel

_SETTINGS = ("structure", "estimator", "decay", "trace_strength", "damping")


class FisherSequence(FragmentSequence):
    """Adds the Fisher of each fragment to the penalty.

    Each later round rebuilds the sum from what the model knew before the call, and is penalised by
    the previous round's sum until it ends. So no fragment counts twice.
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
        self._held: dict[str, Evidence] = {}  # "before" the call, and being "rebuilt"
        self._search = None
        if strengths is None:
            return
        if self.settings.validation is None:
            raise ValueError(
                "`strengths` are compared on `validation_data`, which should cover the earlier "
                "fragments too. Pass it, or leave `strengths` out and set `strength`."
            )
        self._search = StrengthSearch(self.model, strengths, monitor, self.say)

    def learn(self, fragment: Fragment, settings: FitSettings, round_: int) -> History:
        if self._search is not None and round_ == 0:
            return self._search.advance(partial(self._absorb, fragment), settings)
        history = self._absorb(fragment, settings)
        self.model._rivals = Rivals()
        return history

    def _absorb(self, fragment: Fragment, settings: FitSettings) -> History:
        model, memory = self.model, self.model._memory
        history = self.train(fragment, settings)
        history.strength, history.strength_scores = model.strength, {}
        evidence = model._meter.measure(fragment, None, self._max_examples)
        if "rebuilt" in self._held:
            self._held["rebuilt"] = self._held["rebuilt"].then(evidence, model.decay)
        else:
            memory.evidence = memory.evidence.then(evidence, model.decay)
        model._end_fragment()
        return history

    def begin_round(self, round_: int) -> None:
        if round_ > 0:
            self._held["rebuilt"] = self._held["before"]
        elif self.rounds > 1:
            self._held["before"] = self.model._memory.evidence

    def end_round(self, round_: int) -> None:
        if "rebuilt" in self._held:
            self.model._memory.evidence = self._held["rebuilt"]

    def held_arrays(self) -> dict[str, np.ndarray]:
        arrays = self.model._rivals.to_arrays()
        for name, (sums, counts) in self._held.items():
            arrays |= {name: counts} | {f"{name}_{i}": part for i, part in enumerate(sums)}
        return arrays

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        self.model._rivals = Rivals.from_arrays(arrays)
        parts = range(len(self.model._memory.structure.sums))
        self._held = {
            name: Evidence([arrays[f"{name}_{i}"] for i in parts], arrays[name])
            for name in ("before", "rebuilt")
            if name in arrays
        }

    def job(self) -> dict[str, Any]:
        return super().job() | {
            "strengths": self._search.strengths if self._search else [self.model.strength],
            "monitor": self._monitor,
            "max_examples": self._max_examples,
            **{name: getattr(self.model, name) for name in _SETTINGS},
        }
