"""Rehearsal from moments: each class of each fragment is kept as a Gaussian, and no row is kept."""

import itertools
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import keras
import numpy as np

from ..aliases import State
from ..compat import internals
from .categories import find_groups
from .component import FEWEST_ROWS, Component, leading_directions
from .sample import Form, Rows, Sample
from .store import CannotKeepError, Draws, Store, apportioned

MOST_RANK, _LEAST_RANK = 64, 8
_MOST_PER_CLASS, _MOST_WITHOUT_CLASSES = 10, 32
_CLUSTERS = 8  # of a fragment, shared among its classes
_FEWEST_IN_CLUSTER = 20
_COMPONENT_BYTES, _FEATURE_BYTES = 32, 20  # and each direction takes 2 bytes for a feature

_LOOKUPS = (
    keras.layers.CategoryEncoding,
    keras.layers.Embedding,
    keras.layers.Hashing,
    keras.layers.IntegerLookup,
)


@dataclass(frozen=True)
class Moments(Store):
    """A mixture of Gaussians over the inputs. When it is full, the nearest two of a class merge."""

    components: tuple[Component, ...]

    kind = "moments"
    default_size = 2**25  # bytes

    @classmethod
    def of(cls, sample: Sample, network: keras.Layer, size: int) -> Self:
        form, by_class = sample.form, sample.by_class()
        assert form is not None
        if not by_class:
            return cls(form, ())
        everything = Rows.joined(list(by_class.values()))
        _refuse_tokens(everything.inputs, network)
        groups = find_groups(_flat(everything))
        clusters = _CLUSTERS // len(by_class)
        # Rows were sampled by weight, so in a class that was cut short they count alike.
        weighted = {
            label: rows
            if np.isclose(rows.weights.sum(), sample.totals[label])
            else rows._replace(
                weights=np.full(len(rows.ranks), sample.totals[label] / len(rows.ranks))
            )
            for label, rows in by_class.items()
        }
        if rare := [label for label, rows in weighted.items() if len(rows.ranks) < FEWEST_ROWS]:
            pooled = [weighted.pop(label) for label in sorted({*rare, -1} & weighted.keys())]
            weighted[-1] = Rows.joined(pooled)
        components = []
        for label, rows in weighted.items():
            x = _flat(rows)
            for part in _clusters(x, clusters) if len(x) >= FEWEST_ROWS else ():
                components.append(
                    Component.of(x[part], rows.weights[part], label, groups, MOST_RANK)
                )
        if not components:
            raise CannotKeepError(f"it has fewer than {FEWEST_ROWS} rows of any class")
        named = [str(label) for label in rare if label >= 0]
        if named and len(weighted[-1].ranks) < FEWEST_ROWS and form.has_one_label:
            warnings.warn(
                f"No moments were kept of class {' or '.join(named)} in this fragment, since it "
                f'has fewer than {FEWEST_ROWS} rows there. `rehearsal="rows"` keeps rare classes '
                "too.",
                stacklevel=2,
            )
        return cls(form, tuple(components))._within(size)

    @property
    def weight(self) -> float:
        return sum(each.weight for each in self.components)

    def scaled(self, factor: float) -> Self:
        scaled = (replace(each, weight=each.weight * factor) for each in self.components)
        return replace(self, components=tuple(each for each in scaled if each.weight > 0))

    def joined(self, other: Self, size: int) -> Self:
        both = type(self)(self.form.joined(other.form), self.components + other.components)
        return both._within(size)

    def require_room_for(self, other: Self, size: int) -> None:
        super().require_room_for(other, size)
        if both := self.components + other.components:
            _room(size, len(both[0].mean), len({each.label for each in both}))

    def _within(self, size: int) -> Self:
        """Merge components, and then drop their last directions, until they fit `size` bytes."""
        if not self.components:
            return self
        features, labels = len(self.components[0].mean), sorted({c.label for c in self.components})
        room = _room(size, features, len(labels))
        most = _MOST_PER_CLASS if self.form.classes > 1 else _MOST_WITHOUT_CLASSES
        most = min(most, room // len(labels))
        kept = [
            component
            for label in labels
            for component in _fewer([c for c in self.components if c.label == label], most)
        ]
        rank = ((size // len(kept) - _COMPONENT_BYTES) // features - _FEATURE_BYTES) // 2
        return replace(self, components=tuple(each.with_rank(rank) for each in kept))

    def without(self, inherited: Self) -> Self:
        """Each inherited component's weight is taken from the nearest, into which it has merged."""
        kept = list(self.components)
        for old in inherited.components:
            if same := [i for i, each in enumerate(kept) if each.label == old.label]:
                gaps = _gaps([old, *(kept[i] for i in same)])[0, 1:]
                near = kept[index := same[int(gaps.argmin())]]
                rows = max(near.rows - old.rows, FEWEST_ROWS)
                kept[index] = replace(near, weight=near.weight - old.weight, rows=rows)
        least = 1e-9 * self.weight
        return replace(self, components=tuple(each for each in kept if each.weight > least))

    def with_classes(self, positions: np.ndarray, count: int) -> Self:
        form = self.form.with_classes(len(positions), count)
        if form.classes == 1:
            return replace(self, form=form)
        moved = (
            replace(c, label=int(positions[c.label])) if c.label >= 0 else c
            for c in self.components
        )
        return type(self)(form, tuple(moved))

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        counts = apportioned(np.array([each.weight for each in self.components]), count, rng)
        order = rng.permutation(count)
        parts = [c.draw(n, rng) for c, n in zip(self.components, counts, strict=True) if n]
        x = np.concatenate(parts)[order]
        ends = np.cumsum([math.prod(shape) for shape, _ in self.form.inputs])
        inputs = [
            (part if np.dtype(dtype).kind == "f" else part.round())
            .astype(dtype)
            .reshape(-1, *shape)
            for part, (shape, dtype) in zip(
                np.split(x, ends[:-1], 1), self.form.inputs, strict=True
            )
        ]
        return Draws(inputs, np.repeat([each.label for each in self.components], counts)[order])

    def reveals(self) -> str:
        fewest = min((each.rows for each in self.components), default=FEWEST_ROWS)
        return (
            f"For each of {len(self.components):,} groups of at least {fewest:,} rows, such as one "
            "class at one site: its size, each input's mean, spread, lowest and highest value, and "
            "the inputs' main correlations. The lowest and highest are values of single rows."
        )

    def _arrays(self) -> State:
        if not self.components:
            return {}
        ranks = [len(each.loadings) for each in self.components]
        padded = [
            replace(each, loadings=np.pad(each.loadings, [(0, max(ranks) - rank), (0, 0)]))
            for each, rank in zip(self.components, ranks, strict=True)
        ]
        names = [field.name for field in fields(Component)]
        arrays = {name: np.array([getattr(each, name) for each in padded]) for name in names}
        return arrays | {"rank": np.array(ranks)}

    @classmethod
    def _from_arrays(cls, form: Form, arrays: State) -> Self:
        ranks, components = arrays.get("rank", ()), []
        for i, rank in enumerate(ranks):
            values = (arrays[field.name][i] for field in fields(Component))
            whole = Component(*(value if value.ndim else value.item() for value in values))
            components.append(whole.with_rank(rank))
        return cls(form, tuple(components))


def _room(size: int, features: int, classes: int) -> int:
    """The number of components of the least rank that fit `size` bytes."""
    each = features * (_FEATURE_BYTES + 2 * min(_LEAST_RANK, features)) + _COMPONENT_BYTES
    if size // each < classes:
        raise CannotKeepError(
            f"{classes} classes of {features:,} features need a `rehearsal_size` of at least "
            f"{classes * each:,} bytes"
        )
    return size // each


def _flat(rows: Rows) -> np.ndarray:
    count = len(rows.ranks)
    return np.concatenate([leaf.reshape(count, -1) for leaf in rows.inputs], 1, dtype=np.float32)


def _refuse_tokens(inputs: Sequence[np.ndarray], network: keras.Layer) -> None:
    """The numbers of words or categories have no mean. Images of whole numbers do."""
    if not any(isinstance(layer, _LOOKUPS) for layer in internals.all_layers(network)):
        return
    leaves = [x for x in inputs if x.ndim < 4 and x.dtype not in (bool, np.uint8)]
    if any(not (x % 1).any() for x in leaves):
        raise CannotKeepError(
            'the inputs are tokens, which have no moments; rehearsal="rows" takes them'
        )
    if any(((x % 1 == 0).all(0) & (x.max(0) > 1)).any() for x in leaves):
        warnings.warn(
            "The network looks numbers up, and some input columns hold whole numbers. If those are "
            'ids, their moments mean nothing: use `rehearsal="rows"`, or code them one-hot.',
            stacklevel=3,
        )


def _clusters(x: np.ndarray, count: int) -> list[np.ndarray]:
    """The rows of up to `count` clusters. The largest is halved along its main direction."""
    parts, span = [np.arange(len(x))], np.ptp(x, axis=0)
    while len(parts) < count and len(parts[0]) >= 2 * _FEWEST_IN_CLUSTER:
        part = parts.pop(0)
        spread = (x[part] - x[part].mean(0)) / np.where(span > 0, span, 1)
        order = part[np.argsort(spread @ leading_directions(spread, 1)[0], kind="stable")]
        parts += np.array_split(order, 2)
    return parts


def _fewer(components: list[Component], most: int) -> list[Component]:
    """Merge the pair that loses least (Ward's rule), until there are `most`."""
    while len(components) > most:
        weights = np.array([each.weight for each in components])
        costs = _gaps(components) / (1 / weights + 1 / weights[:, None])
        i, j = min(itertools.combinations(range(len(components)), 2), key=costs.__getitem__)
        components[i] = components[i].merged(components.pop(j), MOST_RANK)
    return components


def _gaps(components: Sequence[Component]) -> np.ndarray:
    """The squared distance between each pair's means and deviations, on the features' ranges."""
    span = np.max([c.high for c in components], 0) - np.min([c.low for c in components], 0)
    points = np.array([(c.mean, c.deviation) for c in components]) / np.where(span > 0, span, 1)
    points = (points - points.mean(0, float)).reshape(len(components), -1)
    squares = np.square(points).sum(1)
    return squares + squares[:, None] - 2 * points @ points.T
