"""The part of a `FisherModel` that holds its memory, and saves it."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import keras

from ..aliases import State
from ..fisher.layout import covering
from ..fisher.penalty import Penalty
from ..fisher.posterior import Posterior
from ..fisher.weights import Weights
from ..rehearsal import Store
from ..states import Part, checksum, section, under, without
from ..training.strength_search import runs_of
from .format_1 import FisherReader, Variables
from .memory import Memory


class HeldMemory(Part):
    """A `Memory` whose posterior is in variables, where a traced step can read it.

    Args:
        model: The `FisherModel`.
        on_change: Called with whether the variables are new, which outdates every trace.

    Attributes:
        rest: The memory without its posterior, which `penalty` holds.
        runs: The states of the strengths that are not in the lead.
        format_1_layout: What the config of a format 1 file says of its Fisher.
    """

    def __init__(self, model: keras.Model, on_change: Callable[[bool], None]) -> None:
        self._model, self._on_change = model, on_change
        self.penalty = Penalty(model, lambda: on_change(True))
        self.rest = Memory(Posterior())
        self.runs: State = {}
        self.format_1_layout: Any = None

    def read(self) -> Memory:
        return replace(self.rest, posterior=self.penalty.read())

    def write(self, memory: Memory) -> None:
        self.penalty.write(memory.posterior)
        self.rest = replace(memory, posterior=Posterior())
        self._on_change(False)

    @property
    def store(self) -> Store | None:
        """What there is to rehearse."""
        return self.rest.store if self.rest.store is not None and self.rest.store.weight else None

    def lay_out(self) -> None:
        """Give the penalty empty blocks for the trainable weights that it lacks."""
        weights = Weights(self._model.network)
        self.penalty.write(covering(self.penalty.read(), weights, self._model.structure))

    def note_origin(self) -> None:
        """Called before the first training, so that `merge` can tell whether sites began alike."""
        if not self.rest.origin:
            self.rest = replace(self.rest, origin=checksum(self._model.network.get_weights()))

    # Saving

    @property
    def variables(self) -> list[keras.Variable]:
        return self.penalty.variables

    def to_state(self) -> State:
        return self.read().to_state() | under("runs", self.runs)

    def from_state(self, state: State) -> None:
        memory = Memory.from_state(state)
        Weights(self._model.network).require(memory.posterior.shapes)
        self.write(memory)
        self.runs = section(state, "runs")

    def for_file(self, state: State) -> State:
        if self.runs and not runs_of(state):
            state = without(state, "runs")
        if not self.penalty.count("fragments"):  # its blocks are all zeros, and can be large
            state = without(state, "memory", "anchor") | self.rest.to_state()
        return state

    def loaded(self, version: int) -> None:
        model, memory = self._model, self.read()
        is_chosen = version > 2 and (model.measure_on == "rows" or memory.posterior.is_diagonal)
        if memory.posterior.real_rows and not is_chosen:
            remedy = "Train it again from the start before you share it."
            if memory.is_unscreened:
                remedy = "Its next save after training or merging will not."
            warnings.warn(f"This file holds {memory.fisher_reveals()} {remedy}", stacklevel=2)
        if (store := memory.store) is not None and store.kind != model.rehearsal:
            memory = replace(memory, store=None)
            warnings.warn(
                f"The file holds {store.kind}, but the model has rehearsal={model.rehearsal!r}, so "
                f'they were left out. Create it with rehearsal="{store.kind}" to go on with them.',
                stacklevel=2,
            )
        self.write(memory)
        if model.built and not memory.posterior.fragments:
            self.lay_out()

    def read_format_1(self, arrays: State, own: Variables, others: Variables) -> State:
        weights, structure = Weights(self._model.network), self._model.structure
        return FisherReader(weights, self.format_1_layout, structure, own, others).read(arrays)
