"""One fragment of training data, in any of the forms that `fit` takes."""

import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from ..aliases import Batch, Tree
from ..compat import replicas
from ..compat.shares import Shares, length_of, opened
from ..compat.specs import map_arrays, spec_of
from ..compat.split_batch import rows_of, taken
from .conversion import as_batch, as_tensor, converted_spec, is_composite, weighted

AnyBatch: TypeAlias = Any
"""A `Batch`, or a `SplitBatch` whose parts are each one."""


def packed(batch: Batch) -> tuple[Any, ...]:
    """`batch` without its trailing Nones, as steps receive it."""
    x, y, sample_weight = batch
    return (x, y, sample_weight) if sample_weight is not None else (x,) if y is None else (x, y)


@dataclass(frozen=True)
class ArrayData:
    """Rows in memory, as NumPy arrays."""

    x: Tree
    y: Tree
    sample_weight: Tree
    class_weighted: bool = False
    """Whether `sample_weight` stands for class weights, which validation does not use."""
    columns: tuple[str, ...] = ()
    """The names of the inputs' columns, if they came as a DataFrame."""

    @property
    def arrays(self) -> Batch:
        return self.x, self.y, self.sample_weight

    @property
    def rows(self) -> int:
        return len(next(leaf for leaf in keras.tree.flatten(self.x) if leaf is not None))

    @property
    def spec(self) -> Batch:
        return spec_of(self.arrays)

    @property
    def fit_arguments(self) -> dict[str, Any]:
        return {"x": self.x, "y": self.y, "sample_weight": self.sample_weight}

    def as_given(self) -> dict[str, Any]:
        """The data as a caller would pass it to `fit` or `consolidate`."""
        return self.fit_arguments

    def take(self, rows: slice | np.ndarray) -> "ArrayData":
        return ArrayData(*map_arrays(lambda leaf: leaf[rows], self.arrays))

    def example(self, rows: int) -> Batch:
        """At most `rows` rows, evenly spaced."""
        return self.take(np.linspace(0, self.rows - 1, min(rows, self.rows)).astype(int)).arrays

    def split(self, validation_split: float) -> tuple["ArrayData", "ArrayData"]:
        """The training and validation rows that Keras's `validation_split` gives."""
        cut = math.floor(self.rows * (1 - validation_split))
        if not 0 < cut < self.rows:
            raise ValueError(
                f"validation_split={validation_split} leaves no training or no validation rows of "
                f"{self.rows}. Change it, or pass `validation_data`."
            )
        held_out = self.take(slice(cut, None))
        if self.class_weighted:
            held_out = replace(held_out, sample_weight=None)
        return self.take(slice(cut)), held_out

    def sample(
        self, batch_size: int, most: int | None, rng: np.random.Generator
    ) -> Iterator[Batch]:
        """Batches of all rows, or of `most` rows chosen at random."""
        chosen = _choice(self.rows, most, rng)
        for start in range(0, self.rows if chosen is None else len(chosen), batch_size):
            rows = slice(start, start + batch_size)
            yield self.take(rows if chosen is None else chosen[rows]).arrays


@dataclass
class StreamData:
    """Batches that are read one at a time: a `tf.data.Dataset`, a `PyDataset` or a generator."""

    fit_arguments: dict[str, Any]
    read: Callable[[], Iterable[Any]]
    spec: Batch
    length: float | None
    """The number of batches: infinite for an endless stream, None where it is not known."""
    rows: int | None = None
    """Known once the stream has been read to its end."""
    first: Batch | None = None
    """The first batch of the first reading."""
    is_read_in_steps: bool = False
    """Whether `steps_per_epoch` was given, so that a stream of unknown length may be endless."""

    @property
    def source(self) -> Any:
        """What the caller passed."""
        return self.fit_arguments["x"]

    @property
    def ends(self) -> bool:
        """Whether the stream is known to have an end."""
        return self.length not in (None, math.inf)

    def as_given(self) -> dict[str, Any]:
        """The data as a caller would pass it to `fit` or `consolidate`."""
        return self.fit_arguments | {"x": self.source}

    def count_rows(self) -> None:
        """Read a dataset of unknown length once, if training is going to read it to its end."""
        is_repeatable = not isinstance(self.source, Generator)
        if (
            self.rows is None
            and self.length is None
            and is_repeatable
            and not self.is_read_in_steps
        ):
            for _ in self.batches():
                pass

    def example(self, rows: int) -> Batch:
        """One of the stream's own batches, or at most `rows` rows of a larger table."""
        first = self.first or next(self.batches())
        return first if is_stream(self.source) else replicas.cut(first, 0, rows)

    def batches(self, batch_size: int | None = None) -> Iterator[AnyBatch]:
        """The stream's own batches, cut further where they exceed `batch_size`."""
        total = 0
        for element in self.read():
            batch = as_batch(element)
            batch = weighted(batch, self.fit_arguments["class_weight"])
            rows = rows_of(batch)
            total += rows
            self.first = self.first or batch
            size = batch_size or max(rows, 1)
            for start in range(0, rows, size):
                yield replicas.cut(batch, start, start + size)
        self.rows = total

    def sample(
        self, batch_size: int, most: int | None, rng: np.random.Generator
    ) -> Iterator[AnyBatch]:
        """Batches of all rows, or of `most`: random ones, or the first of an endless stream."""
        if self.length == math.inf and most is None:
            raise ValueError(
                "The dataset never ends, so its Fisher cannot be summed. Pass one pass over the "
                "fragment (without `.repeat()`), or set `max_examples`."
            )
        if most is None:
            yield from self.batches(batch_size)
        elif self.length == math.inf:
            for batch in self.batches(batch_size):
                yield taken(batch, np.arange(min(most, rows_of(batch))))
                if (most := most - rows_of(batch)) <= 0:
                    return
        else:
            yield from self._reservoir(batch_size, most, rng)

    def _reservoir(
        self, batch_size: int, most: int, rng: np.random.Generator
    ) -> Iterator[AnyBatch]:
        """Give each row a random key and keep the lowest, so that one pass serves."""
        kept: list[tuple[AnyBatch, np.ndarray]] = []
        for batch in self.batches(batch_size):
            kept.append((batch, rng.random(rows_of(batch))))
            if sum(len(keys) for _, keys in kept) > 2 * most:
                kept = _lowest(kept, most)
        return (batch for batch, _ in _lowest(kept, most))


class ShardedData(StreamData):
    """A distributed dataset. Each worker reads its own share, and `rows` counts them all.

    Attributes:
        shares: The batches, converted and with their class weights.
        check: Applied to each batch as it is read. What it raises, all workers raise.
    """

    def __init__(self, source: Any, shares: Shares, class_weight: Mapping[int, float] | None):
        self._source, self._class_weight = source, class_weight
        self.check: Callable[[Batch, int], None] = lambda batch, first_row: None

        def prepare(element: Tree, first_row: int) -> Batch:
            batch = weighted(as_batch(element), class_weight)
            self.check(batch, first_row)
            return batch

        spec = converted_spec(shares.spec, class_weight)
        self.shares = shares.mapped(prepare, spec)
        if (first := next(iter(self.shares), None)) is None:
            raise ValueError(EMPTY)
        steps = self.shares.mapped(lambda batch, _: packed(batch), packed(spec))
        super().__init__({"x": steps.stand_in()}, self.shares.__iter__, spec, shares.length)
        self.first = first.gathered()[0]

    @property
    def source(self) -> Any:
        return self._source

    def as_given(self) -> dict[str, Any]:
        return {"x": self._source, "class_weight": self._class_weight}

    def batches(self, batch_size: int | None = None) -> Iterator[AnyBatch]:
        """The steps' own batches. To cut them further would leave some workers without rows."""
        total = 0
        for batch in self.read():
            total += rows_of(batch)
            yield batch
        self.rows = total


def _choice(rows: int, most: int | None, rng: np.random.Generator) -> np.ndarray | None:
    return None if most is None or most >= rows else np.sort(rng.random(rows).argsort()[:most])


def _lowest(
    batches: list[tuple[AnyBatch, np.ndarray]], most: int
) -> list[tuple[AnyBatch, np.ndarray]]:
    limit = np.sort(np.concatenate([[0.0], *(keys for _, keys in batches)]))[: most + 1][-1]
    kept = [(batch, keys, np.flatnonzero(keys <= limit)) for batch, keys in batches]
    return [(taken(batch, rows), keys[rows]) for batch, keys, rows in kept if len(rows)]


FitData = ArrayData | StreamData

EMPTY = "The fragment is empty: it has no rows. Leave it out, or merge it with another."


def as_data(
    x: Any,
    y: Any = None,
    sample_weight: Any = None,
    class_weight: Mapping[int, float] | None = None,
) -> FitData:
    """Wrap the data arguments of `fit` or `consolidate`."""
    arguments = {"x": x, "y": y, "sample_weight": sample_weight, "class_weight": class_weight}
    if is_stream(x):
        if y is not None or sample_weight is not None:
            raise ValueError(
                f"`x` is a {type(x).__name__}, so its batches must hold the labels and sample "
                "weights. Do not pass `y` or `sample_weight` as well."
            )
        return _stream(arguments)
    if any(is_composite(leaf) for leaf in keras.tree.flatten((x, y))):
        tensors = map_arrays(as_tensor, keras.tree.lists_to_tuples(packed((x, y, sample_weight))))
        dataset = tf.data.Dataset.from_tensor_slices(tensors).batch(256)
        spec = keras.utils.unpack_x_y_sample_weight(dataset.element_spec)
        return StreamData(arguments, lambda: dataset, spec, len(dataset))
    batch = as_batch((x, y, sample_weight))
    sizes = [
        len(leaf) if leaf.ndim else 0 for leaf in keras.tree.flatten(batch) if leaf is not None
    ]
    if len(set(sizes)) > 1:
        raise ValueError(
            "Inputs, labels and sample weights must have the same number of rows. "
            f"Received: {sizes}"
        )
    if not any(sizes):
        raise ValueError(EMPTY)
    columns = tuple(map(str, getattr(x, "columns", ())))
    return ArrayData(*weighted(batch, class_weight), bool(class_weight), columns)


def unpack_data(item: Any, class_weight: Mapping[int, float] | None = None) -> FitData:
    """Wrap one item of `fit_fragments`'s iterable, or its validation data."""
    if is_stream(item):
        return as_data(item, class_weight=class_weight)
    if not isinstance(item, tuple | list) or len(item) not in (2, 3):
        raise ValueError(
            "A fragment must be `(x, y)`, `(x, y, sample_weight)` or a dataset of batches. "
            f"Received: a {type(item).__name__}. For a single fragment, pass `[(x, y)]`."
        )
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(tuple(item))
    return as_data(x, y, sample_weight, class_weight)


def is_stream(x: Any) -> bool:
    return isinstance(
        x, tf.data.Dataset | tf.distribute.DistributedDataset | keras.utils.PyDataset | Generator
    )


def _stream(arguments: dict[str, Any]) -> StreamData:
    source = opened(arguments["x"])
    if isinstance(source, tf.data.Dataset | Shares):
        element = source.spec if isinstance(source, Shares) else source.element_spec
        if any(leaf.shape.rank == 0 for leaf in keras.tree.flatten(element)):
            raise ValueError("The dataset yields single rows. Call `.batch(batch_size)` on it.")
        if isinstance(source, Shares):
            return ShardedData(arguments["x"], source, arguments["class_weight"])
        if (length := length_of(source)) == 0:
            raise ValueError(EMPTY)
        spec = keras.utils.unpack_x_y_sample_weight(element)
        return StreamData({**arguments, "x": source}, lambda: source, spec, length)

    if isinstance(source, keras.utils.PyDataset):
        count = source.num_batches
        if count == 0:
            raise ValueError(EMPTY)

        def read() -> Iterator[Any]:
            return (source[i] for i in (itertools.count() if count is None else range(count)))

        first = as_batch(source[0])
        return StreamData(arguments, read, spec_of(first), count or math.inf, first=first)

    peeked = next(source, None)
    if peeked is None:
        raise ValueError(EMPTY)
    whole = (element for element in itertools.chain([peeked], source))
    batch = as_batch(peeked)
    return StreamData({**arguments, "x": whole}, lambda: whole, spec_of(batch), None, first=batch)
