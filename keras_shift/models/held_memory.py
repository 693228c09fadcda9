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
from ..rehearsal.cut import Cut, place_of, pooled_place
from ..states import Part, checksum, section, under, without
from ..training.checks import is_ours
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
        input_shape: That for which the model was built.
        format_1_layout: What the config of a format 1 file says of its Fisher.
    """

    def __init__(self, model: keras.Model, on_change: Callable[[bool], None]) -> None:
        self._model, self._on_change = model, on_change
        self.penalty = Penalty(model, lambda: on_change(True))
        self.rest = Memory(Posterior())
        self.runs: State = {}
        self.input_shape: Any = None
        self._cuts: dict[int, Cut] = {}
        self.format_1_layout: Any = None

    def read(self) -> Memory:
        return replace(self.rest, posterior=self.penalty.read())

    def write(self, memory: Memory) -> None:
        self.penalty.write(memory.posterior)
        self.rest, before = replace(memory, posterior=Posterior()), self.rest
        self._on_change(memory.place != before.place)

    @property
    def store(self) -> Store | None:
        """What there is to rehearse."""
        return self.rest.store if self.rest.store is not None and self.rest.store.weight else None

    @property
    def cut(self) -> Cut:
        """Where the network is cut. That follows its frozen layers until it has kept moments."""
        return self._cut_at(self.rest.place)

    def _cut_at(self, place: int) -> Cut:
        if not place:  # made anew, since the network may not have had its weights before
            return Cut(self._model.network)
        if place not in self._cuts:
            self._cuts[place] = Cut(self._model.network, place)
        return self._cuts[place]

    def place_cut(self) -> None:
        model, has_learned = self._model, self.penalty.count("fragments")
        if model.rehearsal == "moments" and has_learned:
            return
        place = 0
        if model.rehearsal_at not in ("auto", "inputs"):
            place = place_of(model.network, model.rehearsal_at)
        elif model.rehearsal_at == "auto" and model.rehearsal != "rows" and _can_skip_a_body(model):
            place = pooled_place(model.network, self.input_shape)
        if place and model.rehearsal is None:  # only the Fisher could protect a body that trains
            cut, variables = self._cut_at(place), Weights(model.network).variables
            held = self.penalty.tensors.shapes if has_learned else ()
            if cut.body_trains or any(id(variables[key]) not in cut.head_weights for key in held):
                place = 0
        if place != self.rest.place and not has_learned:
            self.penalty.write(Posterior())  # its empty blocks may be for the body
        self.rest = replace(self.rest, place=place)

    def covered(self) -> Weights:
        """Those that the Fisher is for. Draws enter at the cut, so they cannot measure a body."""
        only = self.cut.head_weights if self._model.measure_on == "draws" else None
        return Weights(self._model.network, only)

    def lay_out(self) -> None:
        """Give the penalty empty blocks for the trainable weights that it lacks."""
        self.place_cut()
        self.penalty.write(covering(self.penalty.read(), self.covered(), self._model.structure))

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


def _can_skip_a_body(model: keras.Model) -> bool:
    """Whether nothing but the network reads the inputs."""
    steps = "call", "train_step", "test_step", "compute_loss", "compute_metrics"
    return not model.trace_strength and all(is_ours(getattr(model, name)) for name in steps)
