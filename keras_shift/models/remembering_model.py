"""Where a `FisherModel` keeps its memory, and how that is read, replaced, copied and saved."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import keras
import numpy as np

from ..aliases import State, Tree
from ..arguments import check_choice, check_count
from ..compat.copying import Copier, compile_like
from ..compat.variables import value_of
from ..fisher.layout import covering
from ..fisher.penalty import Penalty
from ..fisher.posterior import Posterior
from ..fisher.structures import STRUCTURES
from ..fisher.weights import Weights
from ..rehearsal import Store
from ..states import checksum, section, under, without
from ..training.strength_search import runs_of
from .distributed_model import DistributedModel
from .format_1 import FisherReader
from .memory import Contents, Memory


class _Kept:
    """The state that is not in variables. A plain object, which Keras does not track."""

    def __init__(self) -> None:
        self.memory = Memory(Posterior())  # the penalty holds its posterior
        self.runs: State = {}  # of the strengths that are not in the lead
        self.format_1_layout: Any = None


class RememberingModel(DistributedModel):
    """A model with a `Memory`. A subclass decides how it is filled and used."""

    def __init__(
        self, network: keras.Model, structure: str, seed: int | None, **kwargs: Any
    ) -> None:
        super().__init__(network, seed, **kwargs)
        self._structure = check_choice("structure", structure, ("auto", *STRUCTURES))
        self._penalty = Penalty(self, lambda: self._memory_changed(is_laid_out_anew=True))
        self._kept = _Kept()

    _saves_its_optimizer = True
    structure = property(lambda self: self._structure)

    def build(self, input_shape: Any) -> None:
        if not self.built:
            super().build(input_shape)
            self._lay_out()

    def _lay_out(self) -> None:
        self._penalty.write(covering(self._penalty.read(), Weights(self.network), self.structure))

    def contents(self) -> Contents:
        """What the model has learned from, and what its saved file reveals about that data."""
        contents = self.memory().contents()
        if self._saves_its_optimizer and self.compiled and value_of(self.optimizer.iterations):
            contents.reveals.append("The optimizer's state, which echoes the last few batches.")
        return contents

    def draw(self, rows: int, seed: int = 0) -> tuple[Tree, np.ndarray]:
        """Inputs like those that the model rehearses, and each one's class.

        They are made up from the kept moments, or picked from the kept rows. One that stands for
        several rare classes has the class −1. For regression, every row has the class 0.

        Args:
            rows: How many to draw.
            seed: Fixes the draw.

        Raises:
            ValueError: If the model has kept no moments or rows.
        """
        if (store := self.kept_for_rehearsal()) is None:
            raise ValueError(
                'The model has kept nothing to draw from. Train it with `rehearsal="moments"`.'
            )
        draws = store.draw(check_count("rows", rows), np.random.default_rng(seed))
        return store.form.packed(draws.inputs), draws.classes

    def copy(self) -> Self:
        """An independent model with the same weights and memory, and a fresh optimizer."""
        if not self.network.built:
            raise ValueError(
                "The network has no weights to copy yet. Give it a `keras.Input`, or call "
                "`model.build(input_shape)` first."
            )
        with self.distribute_strategy.scope():
            return self.around(Copier()(self.network), self.memory())

    def reset(self) -> None:
        super().reset()
        if self.built:
            self.remember(Memory(self._penalty.read().emptied()))

    # For `merge`, `add_classes` and the other parts of the package

    def memory(self) -> Memory:
        """A copy of what the model keeps of its fragments."""
        return replace(self._kept.memory, posterior=self._penalty.read())

    def kept_for_rehearsal(self) -> Store | None:
        store = self._kept.memory.store
        return store if store is not None and store.weight else None

    def remember(self, memory: Memory) -> None:
        """Go on as a model that has just concluded the fragments of `memory`."""
        seen = self._seen + round(memory.posterior.fragments - self._penalty.count("fragments"))
        self._hold(memory)
        self._fragments_seen.assign(max(seen, 0) if memory.posterior.fragments else 0)
        self._penalty.rows.assign(self._penalty.mean_rows())  # until the next size is known
        self._kept.runs = {}

    def around(self, network: keras.Model, memory: Memory, **settings: Any) -> Self:
        """A model like this one, and compiled like it, with another network and memory."""
        model = type(self)(network, **self.settings() | settings)
        if self.built:
            model.build(self.get_build_config()["input_shape"])
            model.remember(memory)
        compile_like(model, self)
        return model

    def aligned_for_merge(
        self, models: Sequence[Self], base: Self | None
    ) -> tuple[Sequence[Self], Self | None, dict[str, Any]]:
        """The models to merge in place of these, and settings that the result is to have.

        A subclass that knows what its outputs mean can put the sites' classes in one order.
        """
        return models, base, {}

    # State

    def _memory_changed(self, is_laid_out_anew: bool) -> None:
        """A new layout has new variables, which outdates every trace."""

    def _hold(self, memory: Memory) -> None:
        self._penalty.write(memory.posterior)
        self._kept.memory = replace(memory, posterior=Posterior())
        self._memory_changed(is_laid_out_anew=False)

    def _note_origin(self) -> None:
        """Called before training, so that `merge` can tell whether sites began alike."""
        if not self._seen and not self._kept.memory.origin:
            origin = checksum(self.network.get_weights())
            self._kept.memory = replace(self._kept.memory, origin=origin)

    def _own_variables(self) -> dict[str, keras.Variable]:
        held = set(map(id, self._penalty.variables))
        return {name: v for name, v in super()._own_variables().items() if id(v) not in held}

    def _own_state(self) -> State:
        return super()._own_state() | self.memory().to_state() | under("runs", self._kept.runs)

    def _restore_own(self, state: State) -> None:
        memory = Memory.from_state(state)
        Weights(self.network).require(memory.posterior.shapes)
        super()._restore_own(state)
        self._hold(memory)
        self._kept.runs = section(state, "runs")

    def _saved_state(self) -> State:
        state = super()._saved_state()
        if not self._penalty.count("fragments"):  # its blocks are all zeros, and can be large
            state = without(state, "memory", "anchor") | self._kept.memory.to_state()
        return state if self._kept.runs and runs_of(self._state()) else without(state, "runs")

    def _finish_loading(self) -> None:
        super()._finish_loading()
        if self.built and not self._penalty.count("fragments"):
            self._lay_out()

    def _identity(self) -> dict[str, Any]:
        identity = super()._identity()
        identity["strengths"] = [identity.pop("strength")]  # a search puts its own here
        return identity

    def _from_format_1(self, arrays: State) -> State:
        variables = self._own_variables(), self._other_variables()
        layout = self._kept.format_1_layout
        return FisherReader(Weights(self.network), layout, self.structure, *variables).read(arrays)

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = dict(config)
        layout = config.pop("layout", None)
        model = super().from_config(config, custom_objects)
        model._kept.format_1_layout = layout
        return model
