"""One fragment of training data, in any of the forms that `fit` takes."""

import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
import scipy.sparse
import tensorflow as tf

from ..compat import replicas

Batch = tuple[Any, Any, Any]
"""Inputs, labels and sample weights: each a nested structure of arrays, or None."""


def map_arrays(function: Callable[[Any], Any], structure: Any) -> Any:
    """`keras.tree.map_structure` that leaves None alone."""
    return keras.tree.map_structure(lambda v: None if v is None else function(v), structure)


def spec_of(batch: Any) -> Any:
    """The shapes and dtypes of `batch`, for any number of rows."""
    return map_arrays(lambda leaf: tf.TensorSpec([None, *leaf.shape[1:]], leaf.dtype), batch)


def packed(batch: Batch) -> tuple[Any, ...]:
    """`batch` without its trailing Nones, as steps receive it."""
    x, y, sample_weight = batch
    return (x, y, sample_weight) if sample_weight is not None else (x,) if y is None else (x, y)


@dataclass(frozen=True)
class ArrayFragment:
    """Rows in memory, as NumPy arrays."""

    x: Any
    y: Any
    sample_weight: Any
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

    def take(self, rows: slice | np.ndarray) -> "ArrayFragment":
        return ArrayFragment(*map_arrays(lambda leaf: leaf[rows], self.arrays))

    def split(self, validation_split: float) -> tuple["ArrayFragment", "ArrayFragment"]:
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
class StreamFragment:
    """Batches that are read one at a time: a `tf.data.Dataset`, a `PyDataset` or a generator."""

    fit_arguments: dict[str, Any]
    read: Callable[[], Iterable[Any]]
    spec: Batch
    length: float | None
    """The number of batches: infinite for an endless stream, None where it is not known."""
    rows: int | None = None
    """Known once the stream has been read to its end."""

    def batches(self, batch_size: int) -> Iterator[Batch]:
        """The stream's own batches, cut further where they exceed `batch_size`."""
        total = 0
        for element in self.read():
            batch = _as_batch(element)
            batch = _weighted(batch, self.fit_arguments["class_weight"])
            rows = int(replicas.rows(batch))
            total += rows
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


Fragment = ArrayFragment | StreamFragment

EMPTY = "The fragment is empty: it has no rows. Leave it out, or merge it with another."


def as_fragment(
    x: Any,
    y: Any = None,
    sample_weight: Any = None,
    class_weight: Mapping[int, float] | None = None,
) -> Fragment:
    """Wrap the data arguments of `fit` or `consolidate`."""
    arguments = {"x": x, "y": y, "sample_weight": sample_weight, "class_weight": class_weight}
    if is_stream(x):
        if y is not None or sample_weight is not None:
            raise ValueError(
                f"`x` is a {type(x).__name__}, so its batches must hold the labels and sample "
                "weights. Do not pass `y` or `sample_weight` as well."
            )
        return _stream(arguments)
    if any(_is_composite(leaf) for leaf in keras.tree.flatten((x, y))):
        tensors = map_arrays(_as_tensor, keras.tree.lists_to_tuples(packed((x, y, sample_weight))))
        dataset = tf.data.Dataset.from_tensor_slices(tensors).batch(256)
        spec = keras.utils.unpack_x_y_sample_weight(dataset.element_spec)
        return StreamFragment(arguments, lambda: dataset, spec, len(dataset))
    batch = _as_batch((x, y, sample_weight))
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
    return ArrayFragment(*_weighted(batch, class_weight), class_weighted=bool(class_weight))


def unpack_fragment(item: Any, class_weight: Mapping[int, float] | None = None) -> Fragment:
    """Wrap one item of `fit_fragments`'s iterable, or its validation data."""
    if is_stream(item):
        return as_fragment(item, class_weight=class_weight)
    if not isinstance(item, tuple | list) or len(item) not in (2, 3):
        raise ValueError(
            "A fragment must be `(x, y)`, `(x, y, sample_weight)` or a dataset of batches. "
            f"Received: a {type(item).__name__}. For a single fragment, pass `[(x, y)]`."
        )
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(tuple(item))
    return as_fragment(x, y, sample_weight, class_weight)


def is_stream(x: Any) -> bool:
    return isinstance(
        x, tf.data.Dataset | tf.distribute.DistributedDataset | keras.utils.PyDataset | Generator
    )


def _stream(arguments: dict[str, Any]) -> StreamFragment:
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
        return StreamFragment(
            arguments, lambda: source, spec, special.get(cardinality, cardinality)
        )

    if isinstance(source, keras.utils.PyDataset):
        count = source.num_batches
        if count == 0:
            raise ValueError(EMPTY)

        def read() -> Iterator[Any]:
            return (source[i] for i in (itertools.count() if count is None else range(count)))

        return StreamFragment(arguments, read, spec_of(_as_batch(source[0])), count or math.inf)

    first = next(source, None)
    if first is None:
        raise ValueError(EMPTY)
    whole = (element for element in itertools.chain([first], source))
    return StreamFragment({**arguments, "x": whole}, lambda: whole, spec_of(_as_batch(first)), None)


def _replica_spec(spec: Any) -> Any:
    """A distributed dataset has a spec per replica where an ordinary one has a single spec."""
    return spec if hasattr(spec, "shape") else tf.nest.flatten(spec, expand_composites=True)[0]


def _is_composite(leaf: Any) -> bool:
    return isinstance(leaf, tf.SparseTensor | tf.RaggedTensor) or scipy.sparse.issparse(leaf)


def _as_tensor(leaf: Any) -> Any:
    leaf = _as_array(leaf)
    if not scipy.sparse.issparse(leaf):
        return leaf
    entries = leaf.tocoo()
    indices = np.stack([entries.row, entries.col], axis=1)
    return tf.sparse.reorder(tf.SparseTensor(indices, _as_array(entries.data), entries.shape))


def _as_batch(element: Any) -> Batch:
    def part(value: Any) -> Any:
        if isinstance(value, list | tuple) and not _holds_arrays(value):
            value = np.asarray(value)  # plain rows, not one array per input
        return map_arrays(_as_array, keras.tree.lists_to_tuples(value))

    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(element)
    return part(x), part(y), part(sample_weight)


def _holds_arrays(value: Any) -> bool:
    return any(getattr(leaf, "shape", ()) != () for leaf in keras.tree.flatten(value))


def _as_array(leaf: Any) -> Any:
    """Convert as Keras does: a pandas Series is one column, and floats take the default dtype."""
    if _is_composite(leaf):
        return leaf
    array = np.asarray(leaf.to_frame() if hasattr(leaf, "to_frame") else leaf)
    if array.dtype.kind in "SUO" and array.size and isinstance(array.flat[0], str | bytes):
        return array.astype(object)
    return array.astype(keras.config.floatx(), copy=False) if array.dtype.kind in "fO" else array


def _weighted(batch: Batch, class_weight: Mapping[int, float] | None) -> Batch:
    """Turn class weights into sample weights."""
    x, y, sample_weight = batch
    if not class_weight:
        return batch
    if sample_weight is not None or keras.tree.is_nested(y):
        raise ValueError(
            "`class_weight` needs a single output and no sample weights. Fold the class weights "
            "into `sample_weight` instead."
        )
    if y.ndim > 1:
        y = y.argmax(-1) if y.shape[-1] > 1 else y[..., 0]
    weights = np.ones(y.shape, keras.config.floatx())
    for label, weight in class_weight.items():
        weights[np.round(y) == int(label)] = weight
    return x, batch[1], weights
