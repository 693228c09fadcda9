"""Randomness that every worker, and every resumed run, draws alike."""

import random
import zlib

import keras
import numpy as np

from ..aliases import State
from ..compat.variables import value_of
from ..compat.workers import from_chief
from ..states import Part, checksum


class Seeds(Part):
    """Derives all that is random from `model.seed` and the number of fragments `seen`."""

    def __init__(self, model: keras.Model, seen: keras.Variable) -> None:
        self._model, self._seen = model, seen
        self._drawn = -1  # stands in for a seed in shuffling, once it has been drawn

    def rng(self, purpose: str, default_seed: int = 0) -> np.random.Generator:
        seed = default_seed if self._model.seed is None else self._model.seed
        seen = int(value_of(self._seen))
        return np.random.default_rng([seed, seen, zlib.crc32(purpose.encode())])

    def draw_if_unseeded(self) -> None:
        if self._model.seed is None and self._drawn < 0:
            # `set_random_seed` fixes this state. Only reading it leaves later draws as they were.
            drawn = np.int64(checksum([random.getstate()[1]]))
            self._drawn = int(from_chief(self._model.distribute_strategy, [drawn])[0])

    def start_fragment(self) -> np.random.Generator:
        """Seed the layers, such as dropout, and give the generator that shuffles the rows."""
        if self._model.seed is not None:
            weights = {id(weight) for weight in self._model.weights}
            states = [variable for variable in self._model.variables if id(variable) not in weights]
            seeds = self.rng("layers").integers(2**30, size=len(states))
            for state, seed in zip(states, seeds, strict=True):
                state.assign(np.array([seed, 0]))
        return self.rng("shuffle", self._drawn)

    def to_state(self) -> State:
        return {"drawn_seed": np.array(self._drawn)}

    def from_state(self, state: State) -> None:
        self._drawn = int(state["drawn_seed"])
