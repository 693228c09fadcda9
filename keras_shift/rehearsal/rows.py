"""Rehearsal from a bounded sample of the rows themselves, with every class alike in number."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import keras
import numpy as np
from scipy import sparse

from ..aliases import State
from ..states import checksum, section, under
from .sample import Form, Rows, Sample
from .store import Draws, Store, apportioned

_LISTS = "inputs", "labels", "emphases"


@dataclass(frozen=True)
class KeptRows(Store):
    """Within a class, each row seen is as likely to be kept as its weight says.

    Attributes:
        rows: The sample of each class.
        totals: The weight that each class stands for. Draws follow it, and not the sample's sizes.
    """

    rows: dict[int, Rows]
    totals: dict[int, float]

    kind = "rows"
    default_size = 500  # rows

    @classmethod
    def rows_needed(cls, size: int) -> int:
        return size

    @classmethod
    def of(cls, sample: Sample, network: keras.Layer, size: int) -> Self:
        assert sample.form is not None
        return cls(sample.form, _trimmed(sample.by_class(), size), dict(sample.totals))

    @property
    def weight(self) -> float:
        return sum(self.totals[label] for label in self.rows)

    @property
    def most_draws(self) -> int:
        """Enough for every row, and a power of two, so that it seldom changes."""
        count = sum(len(rows.ranks) for rows in self.rows.values())
        return max(super().most_draws, 1 << count.bit_length())

    def scaled(self, factor: float) -> Self:
        if not factor:
            return replace(self, rows={}, totals={})
        rows = {k: each._replace(ranks=each.ranks / factor) for k, each in self.rows.items()}
        return replace(self, rows=rows, totals={k: t * factor for k, t in self.totals.items()})

    def joined(self, other: Self, size: int) -> Self:
        both = self, other
        rows = {
            label: Rows.joined(
                [self._alike(store.rows[label]) for store in both if label in store.rows]
            )
            for label in sorted({*self.rows, *other.rows})
        }
        totals = {label: sum(store.totals.get(label, 0) for store in both) for label in rows}
        return type(self)(self.form.joined(other.form), _trimmed(rows, size), totals)

    def _alike(self, rows: Rows) -> Rows:
        """One fragment may give its labels as a column, where another gave a vector."""
        labels = zip(rows.labels, self.form.labels, strict=True)
        return rows._replace(labels=[leaf.reshape(-1, *shape) for leaf, (shape, _) in labels])

    def without(self, inherited: Self) -> Self:
        known = {key for rows in inherited.rows.values() for key in _row_keys(rows)}
        rows = {
            k: each.take([key not in known for key in _row_keys(each)])
            for k, each in self.rows.items()
        }
        rows = {label: each for label, each in rows.items() if len(each.ranks)}
        totals = {k: max(self.totals[k] - inherited.totals.get(k, 0), 0) for k in rows}
        return replace(self, rows=rows, totals=totals)

    def with_classes(self, positions: np.ndarray, count: int) -> Self:
        def moved(labels: np.ndarray) -> np.ndarray:
            if labels.ndim == 1 or labels.shape[-1] != len(positions) or not _is_hot(labels):
                known = (labels >= 0) & (labels < len(positions))  # the rest are ignored
                renumbered = positions[np.where(known, labels, 0).astype(int)]
                return np.where(known, renumbered, labels).astype(np.result_type(labels, np.int32))
            wider = np.zeros((*labels.shape[:-1], count), labels.dtype)
            wider[..., positions] = labels
            return wider

        is_sorted = self.form.classes > 1
        names = {
            label: int(positions[label]) if is_sorted and label >= 0 else label
            for label in self.rows
        }
        return type(self)(
            self.form.with_classes(len(positions), count),
            {names[k]: r._replace(labels=list(map(moved, r.labels))) for k, r in self.rows.items()},
            {names[label]: self.totals[label] for label in self.rows},
        )

    def with_inputs(self, change: sparse.csr_array) -> Self:
        def changed(x: np.ndarray) -> np.ndarray:
            return (np.c_[x, np.ones(len(x))] @ change[:-1].T).astype(np.float32)

        rows = {k: each._replace(inputs=[changed(*each.inputs)]) for k, each in self.rows.items()}
        return replace(self, form=self.form.with_width(change.shape[0] - 1), rows=rows)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        labels = sorted(self.rows)
        counts = apportioned(np.array([self.totals[label] for label in labels]), count, rng)
        parts = [
            self.rows[label].take(np.resize(rng.permutation(len(self.rows[label].ranks)), n))
            for label, n in zip(labels, counts, strict=True)
        ]
        order = rng.permutation(count)
        rows = Rows.joined(parts).take(order)
        inputs = [
            x.astype(dtype) for x, (_, dtype) in zip(rows.inputs, self.form.inputs, strict=True)
        ]
        return Draws(inputs, np.repeat(labels, counts)[order], rows.labels + rows.emphases)

    def reveals(self) -> str:
        count = sum(len(rows.ranks) for rows in self.rows.values())
        return f"{count:,} training rows with their labels, exactly as they were given."

    def _arrays(self) -> State:
        state: dict[str, Any] = {}
        for label, rows in self.rows.items():
            leaves = {f"{n}:{i}": leaf for n in _LISTS for i, leaf in enumerate(getattr(rows, n))}
            numbers = {"weights": rows.weights, "ranks": rows.ranks, "total": self.totals[label]}
            state |= under(f"class {label}", leaves | numbers)
        return {name: np.asarray(array) for name, array in state.items()}

    @classmethod
    def _from_arrays(cls, form: Form, arrays: State) -> Self:
        rows, totals = {}, {}
        for label in sorted(int(n.split(":")[0][6:]) for n in arrays if n.endswith(":total")):
            own = section(arrays, f"class {label}")
            x, y, emphases = (
                [own[f"{n}:{i}"] for i in range(len(section(own, n)))] for n in _LISTS
            )
            rows[label] = Rows(x, y, emphases, own["weights"], own["ranks"])
            totals[label] = float(own["total"])
        return cls(form, rows, totals)


def _trimmed(rows: dict[int, Rows], size: int) -> dict[int, Rows]:
    """At most `size` rows. What a small class leaves of its share goes to the others."""
    if len(rows) > size:
        warnings.warn(
            f"A `rehearsal_size` of {size:,} rows is less than one for each class, so a random "
            "choice of the classes is rehearsed. Raise it to several rows for each.",
            stacklevel=2,
        )
        drawn = sorted(rows, key=lambda label: rows[label].ranks.min())[:size]
        rows = {label: rows[label] for label in drawn}
    kept: dict[int, Rows] = {}
    for label in sorted(rows, key=lambda label: (len(rows[label].ranks), label)):
        kept[label] = rows[label].lowest(size // (len(rows) - len(kept)))
        size -= len(kept[label].ranks)
    return {label: kept[label] for label in sorted(kept) if len(kept[label].ranks)}


def _row_keys(rows: Rows) -> list[tuple[int, float]]:
    """What a row is known by, however its rank has decayed."""
    return [(checksum(leaf[i] for leaf in rows.inputs), w) for i, w in enumerate(rows.weights)]


def _is_hot(labels: np.ndarray) -> bool:
    return bool(labels.min() >= 0 and labels.max() <= 1)
