"""Batches of draws that stand in for a fragment's rows while its Fisher is measured."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import keras
import numpy as np

from ..aliases import Batch
from ..compat.loss_terms import LossTerm
from .moments import UNLIMITED, Moments
from .sample import Form, Rows, Sample

_FEWEST_DRAWS, _MOST_DRAWS = 512, 4096
_VALUES_AT_ONCE = 2**24


@dataclass(frozen=True)
class StandIns:
    """Made-up rows with labels. A Fisher of these holds nothing that `moments` do not.

    Attributes:
        moments: Of the inputs. Those of the labels follow, if the Fisher reads labels.
        form: That of the real rows.
        filler: The value of every label, if the Fisher reads only their shape.
        ranges: Otherwise, each label's lowest and highest number, where those number classes.
        logged: The labels that are positive quantities. The moments are of their logarithms, since
            a loss may divide by them.
        emphases: How much each loss counts, if there are several.
    """

    moments: Moments
    form: Form
    filler: int = 0
    ranges: Sequence[tuple[float, float] | None] = ()
    logged: Sequence[bool] = ()
    emphases: Sequence[float] = ()

    @classmethod
    def unlabelled(cls, moments: Moments, terms: Sequence[LossTerm]) -> Self:
        """For the estimators that take their labels from the network's own predictions."""
        ignored = [term.option("ignore_class") for term in terms]
        return cls(moments, moments.form, filler=int(0 in ignored))

    @classmethod
    def labelled(cls, sample: Sample) -> Self:
        """For the empirical Fisher. Inputs and labels are drawn together."""
        form, by_class = sample.form, sample.by_class()
        assert form is not None
        joint = replace(form, inputs=form.inputs + form.labels)
        labels = Rows.joined(list(by_class.values())).labels
        ranges = [None if (y % 1).any() else (y.min(), y.max()) for y in labels]
        logged = [bool((y % 1).any() and y.min() > 0) for y in labels]

        def with_labels(rows: Rows) -> Rows:
            pairs = zip(rows.labels, logged, strict=True)
            return rows._replace(inputs=rows.inputs + [np.log(y) if log else y for y, log in pairs])

        both = {label: with_labels(rows) for label, rows in by_class.items()}
        moments = Moments.of_rows(joint, both, sample.totals, UNLIMITED)
        return cls(moments, form, ranges=ranges, logged=logged)

    def weighted_like(self, sample: Sample) -> Self:
        """A site may have no labels for one of the outputs, and give that loss no weight."""
        rows = Rows.joined([each._replace(inputs=[]) for each in sample.by_class().values()])
        means = [each.reshape(len(each), -1).mean(1) for each in rows.emphases]
        emphases = [np.average(mean, weights=rows.weights).round(2) for mean in means]
        return replace(self, emphases=emphases if len(emphases) > 1 else ())

    @staticmethod
    def count_for(rows: float, most: int | None = None) -> int:
        """How many to draw for a fragment of `rows` rows."""
        return min(int(np.clip(rows, _FEWEST_DRAWS, _MOST_DRAWS)), most or _MOST_DRAWS)

    def batches(self, count: int, batch_size: int, rng: np.random.Generator) -> Iterator[Batch]:
        """`count` draws. Which they are does not depend on `batch_size`."""
        at_once = max(4 * _VALUES_AT_ONCE // self.moments.form.row_bytes, 16)
        for done in range(0, count, at_once):
            rows = min(at_once, count - done)
            whole = self._batch(self.moments.draw(rows, rng).inputs)
            for start in range(0, rows, batch_size):
                part = slice(start, start + batch_size)
                yield keras.tree.map_structure(lambda a, p=part: a if a is None else a[p], whole)

    def _batch(self, leaves: list[np.ndarray]) -> Batch:
        form, rows = self.form, len(leaves[0])
        inputs, labels = leaves[: len(form.inputs)], leaves[len(form.inputs) :]
        labels = [
            np.exp(y) if log else y if ends is None else y.round().clip(*ends).astype(y.dtype)
            for y, ends, log in zip(labels, self.ranges, self.logged, strict=True)
        ] or [np.full((rows, *shape), self.filler, dtype) for shape, dtype in form.labels]
        weights = tuple(np.full(rows, each, np.float32) for each in self.emphases)
        return form.packed(inputs), form.packed(labels, 1), weights or None
