"""All that a `FisherModel` keeps of its fragments, as a value."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..aliases import State
from ..fisher.posterior import Posterior

_MARKS_AT_ONCE = 128  # a file has room for a multiple of this, so its size rarely changes


@dataclass(frozen=True)
class Memory:
    """What a model can hand to another.

    Attributes:
        posterior: The Fisher and its anchor.
        marks: A checksum for each fragment, by which `merge` knows what two models share.
        origin: A checksum of the weights from which training began, or 0 if that is not known.
    """

    posterior: Posterior
    marks: tuple[int, ...] = ()
    origin: int = 0

    def then(self, later: Self, decay: float) -> Self:
        """After one more fragment. This is the whole of consolidation."""
        posterior = self.posterior.decayed(decay) + later.posterior
        return replace(self, posterior=posterior, marks=self.marks + later.marks)

    def to_state(self) -> State:
        spare = [-1] * (_MARKS_AT_ONCE - len(self.marks) % _MARKS_AT_ONCE)
        state = {"memory:marks": np.array([*self.marks, *spare]), "origin": np.array(self.origin)}
        return state | self.posterior.to_state()

    @classmethod
    def from_state(cls, state: State) -> Self:
        marks = tuple(int(mark) for mark in state["memory:marks"] if mark >= 0)
        return cls(Posterior.from_state(state), marks, int(state["origin"]))
