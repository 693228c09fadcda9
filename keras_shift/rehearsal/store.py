"""What every kind of rehearsal provides."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from typing import ClassVar, NamedTuple, Self

import keras
import numpy as np
from scipy import sparse

from ..aliases import State
from ..states import decoded, encoded
from .sample import Form, Sample


class CannotKeepError(Exception):
    """A fragment's inputs do not suit this kind of rehearsal. The message says why."""


class TooFewRowsError(CannotKeepError):
    """Any statistic of the fragment would give its rows away."""


class Draws(NamedTuple):
    """Inputs to rehearse, in random order.

    Attributes:
        inputs: The leaves of the inputs.
        classes: Each row's class, or −1 where it is not known.
        labels: The leaves of the true labels, if there are any, and then `Rows.emphases`.
        trust: How far each row is likely to be of its class, from 0 to 1.
    """

    inputs: list[np.ndarray]
    classes: np.ndarray
    labels: list[np.ndarray] | None = None
    trust: np.ndarray | float = 1.0


@dataclass(frozen=True)
class Store(ABC):
    """What is kept of some fragments' rows. Like a posterior, it is a value.

    Attributes:
        form: How the rows are laid out.
    """

    form: Form

    kind: ClassVar[str]
    default_size: ClassVar[int]
    """The limit on a store, in a unit of its kind."""

    @classmethod
    def rows_needed(cls, size: int) -> int:
        """The most rows of one class that `of` has a use for."""
        return 8192

    @classmethod
    @abstractmethod
    def of(cls, sample: Sample, network: keras.Layer, size: int) -> Self:
        """From one fragment. Raises `CannotKeepError`."""

    @property
    @abstractmethod
    def weight(self) -> float:
        """The number of rows that it stands for, counted by their sample weights."""

    @property
    def most_draws(self) -> int:
        """The number of rows that one `fit` draws and goes through, again and again."""
        return 4096

    @abstractmethod
    def scaled(self, factor: float) -> Self:
        """With every row's weight multiplied."""

    @abstractmethod
    def joined(self, other: Self, size: int) -> Self:
        """Both, within `size`."""

    @abstractmethod
    def without(self, inherited: Self) -> Self:
        """Less what went into it from `inherited`."""

    @abstractmethod
    def with_classes(self, positions: np.ndarray, count: int) -> Self:
        """For `count` classes, of which number `positions[k]` is today's class k."""

    @abstractmethod
    def with_inputs(self, change: sparse.csr_array) -> Self:
        """For a table whose rows, each followed by a 1, are multiplied by `change`."""

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        """Rows in proportion to their weights."""

    def require_room_for(self, other: Self, size: int) -> None:
        """Raise `CannotKeepError` unless the two can be joined."""
        if not self.form.fits(other.form.symbolic()[0]):
            raise CannotKeepError("its inputs have another shape than the earlier fragments'")

    @abstractmethod
    def reveals(self) -> str:
        """What a reader of the saved store learns, as a sentence."""

    @abstractmethod
    def _arrays(self) -> State: ...

    @classmethod
    @abstractmethod
    def _from_arrays(cls, form: Form, arrays: State) -> Self: ...

    def to_state(self) -> State:
        return self._arrays() | {"form": encoded(asdict(self.form)), "kind": encoded(self.kind)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls._from_arrays(Form(**decoded(state["form"])), state)


def apportioned(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Whole numbers that add up to `count`, each within 1 of its due by `weights`."""
    ends = np.floor(np.cumsum(weights) / np.sum(weights) * count + rng.random())
    return np.diff([0, *ends[:-1].clip(max=count), count]).astype(int)
