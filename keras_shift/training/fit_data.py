"""One fragment of training data, in any of the forms that `fit` takes."""

import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..aliases import Batch, Tree
from ..compat import replicas
from .conversion import as_batch, as_tensor, is_composite, map_arrays, weighted


def spec_of(batch: Any) -> Any:
    """The shapes and dtypes of `batch`, for any number of rows."""
    return map_arrays(lambda leaf: tf.TensorSpec([None, *leaf.shape[1:]], leaf.dtype), batch)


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
    def ends(self) -> bool:
        """Whether the stream is known to have an end."""
        return self.length not in (None, math.inf)

    def count_rows(self) -> None:
        """Read a dataset of unknown length once, if training is going to read it to its end."""
        is_repeatable = not isinstance(self.fit_arguments["x"], Generator)
        if (
            self.rows is None
            and self.length is None
            and is_repeatable
            and not self.is_read_in_steps
        ):
            for _ in self.batches(2**30):
                pass

    def example(self, rows: int) -> Batch:
        """One of the stream's own batches, or at most `rows` rows of a larger table."""
        first = self.first or next(self.batches(2**30))
        return first if is_stream(self.fit_arguments["x"]) else replicas.cut(first, 0, rows)

    def batches(self, batch_size: int) -> Iterator[Batch]:
        """The stream's own batches, cut further where they exceed `batch_size`."""
        total = 0
        for element in self.read():
            batch = as_batch(element)
            batch = weighted(batch, self.fit_arguments["class_weight"])
            rows = int(replicas.rows(batch))
            total += rows
            self.first = self.first or batch
            for start in range(0, rows, batch_size):
                yield replicas.cut(batch, start, start + batch_size)
        self.rows = total

    def sample(
        self, batch_size: int, most: int | None, rng: np.random.Generator
    ) -> Iterator[Batch]:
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
                yield replicas.cut(batch, 0, most)
                if (most := most - int(replicas.rows(batch))) <= 0:
                    return
        else:
            yield from self._reservoir(batch_size, most, rng)

    def _reservoir(self, batch_size: int, most: int, rng: np.random.Generator) -> Iterator[Batch]:
        """Give each row a random key and keep the lowest, so that one pass serves."""
        kept: list[tuple[Batch, np.ndarray]] = []
        for batch in self.batches(batch_size):
            kept.append((batch, rng.random(int(replicas.rows(batch)))))
            if sum(len(keys) for _, keys in kept) > 2 * most:
                kept = _lowest(kept, most)
        return (batch for batch, _ in _lowest(kept, most))


def _choice(rows: int, most: int | None, rng: np.random.Generator) -> np.ndarray | None:
    return None if most is None or most >= rows else np.sort(rng.random(rows).argsort()[:most])


def _lowest(batches: list[tuple[Batch, np.ndarray]], most: int) -> list[tuple[Batch, np.ndarray]]:
    limit = np.sort(np.concatenate([[0.0], *(keys for _, keys in batches)]))[: most + 1][-1]
    kept = [(batch, keys, np.flatnonzero(keys <= limit)) for batch, keys in batches]
    return [(_taken(batch, rows), keys[rows]) for batch, keys, rows in kept if len(rows)]


def _taken(batch: Batch, rows: np.ndarray) -> Batch:
    def take(leaf: Any) -> Any:
        if isinstance(leaf, tf.SparseTensor):
            return tf.sparse.concat(0, [replicas.cut(leaf, row, row + 1) for row in rows])
        return leaf[rows] if isinstance(leaf, np.ndarray) else tf.gather(leaf, rows)

    return map_arrays(take, batch)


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
    return ArrayData(*weighted(batch, class_weight), class_weighted=bool(class_weight))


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
    source = arguments["x"]
    if isinstance(source, tf.data.Dataset | tf.distribute.DistributedDataset):
        distributed = isinstance(source, tf.distribute.DistributedDataset)
        cardinality = tf.data.UNKNOWN_CARDINALITY if distributed else int(source.cardinality())
        if cardinality == 0:
            raise ValueError(EMPTY)
        special = {tf.data.INFINITE_CARDINALITY: math.inf, tf.data.UNKNOWN_CARDINALITY: None}
        element = map_arrays(_replica_spec, source.element_spec)
        if any(leaf.shape.rank == 0 for leaf in keras.tree.flatten(element)):
            raise ValueError("The dataset yields single rows. Call `.batch(batch_size)` on it.")
        spec = keras.utils.unpack_x_y_sample_weight(element)
        return StreamData(arguments, lambda: source, spec, special.get(cardinality, cardinality))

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


def _replica_spec(spec: Any) -> Any:
    """A distributed dataset has a spec per replica where an ordinary one has a single spec."""
    return spec if hasattr(spec, "shape") else tf.nest.flatten(spec, expand_composites=True)[0]
