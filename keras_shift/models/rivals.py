"""The runs of the strengths that are not in the lead, which a model keeps between fragments."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field

import keras
import numpy as np

State = list[np.ndarray]
"""The values of `_snapshot.training_variables`."""


@dataclass(frozen=True)
class Rivals:
    """Each strength's training state, and a checksum of the leader's when they were compared."""

    states: dict[float, State] = field(default_factory=dict)
    leader: int = 0

    @classmethod
    def of(cls, model: keras.Model, states: dict[float, State]) -> "Rivals":
        return cls(states, _checksum(model))

    def current(self, model: keras.Model) -> "Rivals":
        """These rivals, or none if `model` has since changed in a way that they did not."""
        return self if self.states and self.leader == _checksum(model) else Rivals()

    def to_arrays(self) -> dict[str, np.ndarray]:
        """For a saved model or a backup. The names are part of both formats."""
        if not self.states:
            return {}
        arrays = {
            "rival_strengths": np.array([*self.states]),
            "rival_leader": np.array(self.leader),
        }
        for run, state in enumerate(self.states.values()):
            arrays |= {f"rival_{run}_{i}": array for i, array in enumerate(state)}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Rivals":
        states = {}
        for run, strength in enumerate(arrays.get("rival_strengths", ())):
            count = sum(name.startswith(f"rival_{run}_") for name in arrays)
            states[float(strength)] = [arrays[f"rival_{run}_{i}"] for i in range(count)]
        return cls(states, int(arrays.get("rival_leader", 0)))


def _checksum(model: keras.Model) -> int:
    total = 0
    for variable in [*model.weights, *(model.optimizer.variables if model.compiled else ())]:
        total = zlib.crc32(variable.numpy().tobytes(), total)
    return total
