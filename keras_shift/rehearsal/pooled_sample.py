"""The `Sample` of a fragment whose rows are shared out between workers."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..compat.split_batch import SplitBatch
from ..compat.workers import from_all, json_from_all
from .sample import Form, Rows, Sample


class PooledSample(Sample):
    """Each worker samples its own rows, and at the end they send each other those that are kept.

    The result is what one process keeps of the same global batches. For that, every worker draws
    every row's rank, and each row carries its number, as a last input, until it is pooled.
    """

    def watch(
        self, batches: Iterator[Any], seen_as: Callable[[Any], Any] = lambda batch: batch
    ) -> Iterator[Any]:
        seen, strategy = 0, None
        for batch in batches:
            self._add_own(seen_as(batch).numbered(seen))
            seen, strategy = seen + batch.sizes.sum(), batch.strategy
            yield batch
        if strategy is not None:
            self._pool(strategy)

    def _add_own(self, batch: SplitBatch) -> None:
        for replica, size in enumerate(batch.sizes):
            if replica in batch.parts:
                (x, y, sample_weight), numbers = batch.parts[replica]
                self.problem = self.problem or self._add(((x, numbers), y, sample_weight))
            else:
                self._rng.exponential(size=size)

    def _pool(self, strategy: tf.distribute.Strategy) -> None:
        own = self.problem, self.form and asdict(self.form), self._most, list(self.totals.items())
        problems, found, limits, totals = zip(*json_from_all(strategy, own), strict=True)
        forms = [form for form in found if form]
        self.problem = next(filter(None, problems), None)
        if not self.problem and any(form["inputs"] != forms[0]["inputs"] for form in forms):
            self.problem = "the inputs vary in length"
        if self.problem:
            return
        self._most, self.totals, form = min(limits), {}, Form(**forms[0])
        for label, total in (pair for each in totals for pair in each):
            self.totals[label] = self.totals.get(label, 0) + total
        by_class = self.by_class()
        self._parts = {
            label: [self._pooled(strategy, by_class.get(label), form)] for label in self.totals
        }
        (inputs, _), labels = form.structure
        self.form = replace(form, structure=[inputs, labels], inputs=form.inputs[:-1])

    def _pooled(self, strategy: tf.distribute.Strategy, own: Rows | None, form: Form) -> Rows:
        """The lowest ranks of one class, in the order in which they were read."""
        ranks = np.concatenate(from_all(strategy, [own.ranks if own else []]), axis=1)[0]
        limit = np.sort(ranks)[: self._most][-1]
        sent = keras.tree.flatten(own.take(own.ranks <= limit)) if own else []
        received = filter(None, from_all(strategy, sent))
        *leaves, weights, ranks = map(np.concatenate, zip(*received, strict=True))
        *inputs, numbers = leaves[: len(form.inputs)]
        others = leaves[len(form.inputs) :]
        labels, emphases = others[: len(form.labels)], others[len(form.labels) :]
        return Rows(inputs, labels, emphases, weights, ranks).take(np.argsort(numbers))
