"""What earlier fragments taught: their summed Fisher, and the weights that it pulls towards."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from .diagonal import Diagonal
from .full import Full
from .kronecker import Kronecker
from .structure import Structure, count_parameters

STRUCTURES: dict[str, type[Structure]] = {
    "diagonal": Diagonal,
    "kronecker": Kronecker,
    "full": Full,
}
_AUTO_FULL_PARAMETERS = 2048


def resolve_structure(structure: str, weights: Sequence[keras.Variable]) -> str:
    if structure != "auto":
        return structure
    return "full" if count_parameters(weights) <= _AUTO_FULL_PARAMETERS else "kronecker"


class Evidence(NamedTuple):
    """A structure's sums over some fragments, and what was counted."""

    sums: list[np.ndarray]
    counts: np.ndarray
    """The rows in `sums`, decayed like them; all rows; fragments."""

    @classmethod
    def of_fragment(cls, sums: list[np.ndarray], rows: int) -> "Evidence":
        return cls(sums, np.array([rows, rows, 1.0]))

    def then(self, later: "Evidence", decay: float) -> "Evidence":
        sums = [decay * old + new for old, new in zip(self.sums, later.sums, strict=True)]
        return Evidence(sums, self.counts * [decay, 1, 1] + later.counts)


class Memory:
    """The state of the penalty. Its size is fixed, however many fragments pass.

    Args:
        structure: A key of `STRUCTURES`.
        network: The network that owns `weights`.
        weights: The weights to protect.
        add_state: Creates a saved variable from a name, a shape and a dtype.
    """

    def __init__(
        self,
        structure: str,
        network: keras.Layer,
        weights: Sequence[keras.Variable],
        add_state: Callable[..., keras.Variable],
    ) -> None:
        STRUCTURES[structure].check_size(weights)
        self.weights = list(weights)
        self._counts = add_state("counts", (3,), "float64")
        self._anchor = [add_state(f"anchor_{i}", w.shape, w.dtype) for i, w in enumerate(weights)]
        self.structure = STRUCTURES[structure](network, weights, add_state)

    @property
    def evidence(self) -> Evidence:
        return Evidence(
            [variable.numpy() for variable in self.structure.sums], self._counts.numpy()
        )

    @evidence.setter
    def evidence(self, evidence: Evidence) -> None:
        for variable, value in zip(self.structure.sums, evidence.sums, strict=True):
            variable.assign(value)
        self._counts.assign(evidence.counts)

    @property
    def is_empty(self) -> bool:
        return not self._counts.numpy()[2]

    def mean_fragment_rows(self) -> float:
        _, rows, fragments = self._counts.numpy()
        return rows / max(fragments, 1)

    def move_anchor(self) -> None:
        """Pull towards the present weights from now on."""
        for anchor, weight in zip(self._anchor, self.weights, strict=True):
            anchor.assign(weight.numpy())

    def forget(self) -> None:
        for variable in (self._counts, *self.structure.sums):
            variable.assign(np.zeros(variable.shape))

    def quadratic(self, damping: float) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """`½ (θ − θ*)ᵀ F (θ − θ*)` and its gradient, `F (θ − θ*)`."""
        moves = [
            tf.cast(weight.value - anchor.value, tf.float32)
            for weight, anchor in zip(self.weights, self._anchor, strict=True)
        ]
        pulls = self.structure.times(moves, damping)
        products = [tf.reduce_sum(move * pull) for move, pull in zip(moves, pulls, strict=True)]
        return tf.add_n(products) / 2, pulls

    def mean_diagonal(self) -> dict[int, Any]:
        """The diagonal per example seen, by the `id` of each weight."""
        rows = float(self._counts.numpy()[0]) or 1.0
        diagonal = self.structure.diagonal()
        return {id(w): part.numpy() / rows for w, part in zip(self.weights, diagonal, strict=True)}
