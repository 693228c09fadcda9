"""What inputs and labels meant when a model learned them. Later fragments must keep to that."""

import itertools
import warnings
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import keras
import numpy as np

from ..aliases import State
from ..compat import internals
from ..states import Part, checksum, section, under
from .checks import BadDataError
from .fit_data import ArrayData, FitData

_UNNAMED = -1
_CHECKSUM_BITS = 32  # above them stands the number of words
_CONSTANTS = "mean", "variance", "scale", "offset", "bin_boundaries", "num_bins", "salt"
_CODERS = (
    keras.layers.Discretization,
    keras.layers.Hashing,
    keras.layers.Normalization,
    keras.layers.Rescaling,
)


@dataclass(frozen=True)
class Conventions:
    """Names are kept as checksums, since a class may be named after a person.

    Attributes:
        columns: Of the inputs, if they came as a DataFrame.
        classes: For each label, if a dataset had `class_names`.
        layers: For each layer that codes the inputs, what `readings` gives.
    """

    columns: tuple[int, ...] = ()
    classes: tuple[int, ...] = ()
    layers: State = field(default_factory=dict)

    def with_names_of(self, data: FitData) -> Self:
        """With the names that `data` has. Raises `BadDataError` if they are in other places."""
        if isinstance(data, ArrayData):
            columns = _coded(data.columns)
            if (at := _reordered(columns, self.columns)) is not None:
                expected = data.columns[columns.index(self.columns[at])]
                raise BadDataError(
                    f"The inputs have the column {data.columns[at]!r} where earlier data had "
                    f"{expected!r}. Columns are read by position, so put them in the same order: "
                    "`frame[first.columns]`."
                )
            return replace(self, columns=columns or self.columns)
        names = [str(name) for name in internals.class_names(data.source)]
        classes = _coded([name.casefold() for name in names])
        if (label := _clash(classes, self.classes)) is not None:
            earlier = "that label was another class"
            if classes[label] in self.classes:
                earlier = f"that class had the label {self.classes.index(classes[label])}"
            raise BadDataError(
                f"The dataset's `class_names` give {names[label]!r} the label {label}, but in "
                f"earlier data {earlier}. Keras numbers the folders that it finds, so give every "
                "site a folder for each class, even an empty one, or renumber with `dataset.map`."
            )
        return replace(self, classes=_united(classes, self.classes))

    def with_classes(self, positions: np.ndarray, count: int) -> Self:
        """For `count` classes, of which number `positions[k]` is today's class k."""
        moved = dict(zip(positions.tolist(), self.classes, strict=False))
        return replace(self, classes=tuple(moved.get(k, _UNNAMED) for k in range(count) if moved))

    def joined(self, other: Self) -> Self:
        """Those of two sites. Raises a `BadDataError` that says what they did differently."""
        if _reordered(self.columns, other.columns) is not None:
            raise BadDataError("had their columns in different orders. Give every site one order")
        if (label := _clash(self.classes, other.classes)) is not None:
            raise BadDataError(
                f"numbered their classes differently: their datasets' `class_names` disagree on "
                f"label {label}. Give every site a folder for each class, even an empty one"
            )
        classes = _united(self.classes, other.classes)
        return replace(self, columns=self.columns or other.columns, classes=classes)


class HeldConventions(Part):
    """The `Conventions` of a model's fragments so far, in `value`."""

    def __init__(self, model: keras.Model) -> None:
        self._model, self.value = model, Conventions()

    def note(self, fragment: FitData) -> None:
        """Called when the model has learned `fragment`."""
        layers = readings(self._model.network)
        self.value = replace(self.value.with_names_of(fragment), layers=layers)

    def hold_layers(self) -> None:
        """Undo an `adapt` since `note`, or refuse it where the old state is gone."""
        for key, layer in coders(self._model.network).items():
            if (then := self.value.layers.get(key)) is None:
                continue
            # A vocabulary may grow at its end.
            now = _reading(layer, None if then.ndim else int(then) >> _CHECKSUM_BITS)
            if then.shape != now.shape or np.array_equal(then, now):
                continue
            problem = (
                f"The layer '{layer.name}' has been set or adapted again since the last fragment, "
                "which changes what the inputs mean to all that the model has learned."
            )
            if not then.ndim:
                raise BadDataError(f"{problem} Load the model again, and do not call `adapt`.")
            for weight, value in zip(layer.weights, then, strict=False):
                weight.assign(value)
            layer.finalize_state()
            warnings.warn(
                f"{problem} Its earlier statistics were put back. Call `adapt` only once, before "
                "the first fragment.",
                stacklevel=4,
            )

    def to_state(self) -> State:
        names = {"columns": self.value.columns, "classes": self.value.classes}
        arrays = {name: np.array(codes) for name, codes in names.items() if codes}
        return under("conventions", arrays | under("layer", self.value.layers))

    def from_state(self, state: State) -> None:
        own = section(state, "conventions")
        columns, classes = (tuple(map(int, own.get(name, ()))) for name in ("columns", "classes"))
        self.value = Conventions(columns, classes, section(own, "layer"))


def coders(network: keras.Layer) -> dict[str, keras.Layer]:
    """The layers that code or scale inputs by a state that training never moves, numbered."""
    layers = internals.all_layers(network)
    found = [x for x in layers if isinstance(x, _CODERS) or hasattr(x, "get_vocabulary")]
    return {str(number): layer for number, layer in enumerate(found)}


def readings(network: keras.Layer) -> State:
    """For each of its `coders`: a `Normalization`'s adapted mean and variance, or a checksum."""
    return {key: _reading(layer) for key, layer in coders(network).items()}


def differing_coder(network: keras.Layer, other: keras.Layer) -> keras.Layer | None:
    """The first layer that has another vocabulary or scaling than its like in `other`."""
    for ours, theirs in zip(coders(network).values(), coders(other).values(), strict=False):
        a, b = _reading(ours), _reading(theirs)
        is_alike = type(ours) is type(theirs) and a.shape == b.shape
        if is_alike and not (np.allclose(a, b) if a.ndim else a == b):
            return ours
    return None


def _reading(layer: keras.Layer, most_words: int | None = None) -> np.ndarray:
    if isinstance(layer, keras.layers.Normalization) and layer.weights:
        return np.array(layer.get_weights()[:2])
    if hasattr(layer, "get_vocabulary"):
        words = layer.get_vocabulary()[:most_words]
        return np.array(len(words) << _CHECKSUM_BITS | checksum(["\0".join(map(str, words))]))
    values: list[Any] = [getattr(layer, name, None) for name in _CONSTANTS]
    return np.array(checksum(np.asarray(v).astype(np.float32) for v in values if v is not None))


def _coded(names: Sequence[str]) -> tuple[int, ...]:
    return tuple(zlib.crc32(name.encode(errors="replace")) for name in names)


def _reordered(ours: tuple[int, ...], theirs: tuple[int, ...]) -> int | None:
    """The first place at which the same names are in another order."""
    if ours == theirs or sorted(ours) != sorted(theirs):
        return None
    return int(np.not_equal(ours, theirs).argmax())


def _clash(ours: tuple[int, ...], theirs: tuple[int, ...]) -> int | None:
    """Our first label that has another name among theirs, or whose name has another label."""
    for label, name in enumerate(ours):
        other = theirs[label] if label < len(theirs) else _UNNAMED
        if name not in (other, _UNNAMED) and (other != _UNNAMED or name in theirs):
            return label
    return None


def _united(ours: tuple[int, ...], theirs: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(max, itertools.zip_longest(ours, theirs, fillvalue=_UNNAMED)))
