"""Going through the fragments several times, without counting any of them twice."""

from dataclasses import replace

from ..aliases import State
from ..states import section, under, without
from .fit_data import FitData
from .learner import Learner


class Rounds:
    """A later round rebuilds the memory from what it was before the call.

    Until that round ends, training uses the memory of the round before it.

    Attributes:
        held: The memory `before` the call, and the one being `rebuilt`.
        learner: The learner that was given, with `held` as a section of its state.
    """

    def __init__(self, learner: Learner, count: int) -> None:
        self._inner, self.count = learner, count
        self.held: State = {}
        self.learner = replace(
            learner, conclude=self._conclude, state=self._state, restore=self._restore
        )

    def begin(self, round_: int) -> None:
        if round_ > 0:
            self._keep("rebuilt", section(self.held, "before"))
        elif self.count > 1:
            self.held = under("before", section(self._inner.state(), "memory"))

    def end(self) -> None:
        if rebuilt := section(self.held, "rebuilt"):
            self._swap(rebuilt)

    def _conclude(self, fragment: FitData) -> None:
        if not (rebuilt := section(self.held, "rebuilt")):
            self._inner.conclude(fragment)
            return
        in_use = self._swap(rebuilt)
        self._inner.conclude(fragment)
        self._keep("rebuilt", self._swap(in_use))

    def _keep(self, name: str, memory: State) -> None:
        self.held = without(self.held, name) | under(name, memory)

    def _swap(self, memory: State) -> State:
        """Give the learner `memory`, and return the one that it had."""
        state = self._inner.state()
        self._inner.restore(without(state, "memory") | under("memory", memory))
        return section(state, "memory")

    def _state(self) -> State:
        return self._inner.state() | under("rounds", self.held)

    def _restore(self, state: State) -> None:
        self._inner.restore(without(state, "rounds"))
        self.held = section(state, "rounds")
