"""Keeping moments of features true while the body that makes those features trains.

No draw reaches the body, so it moves freely. The kept moments are carried along by how the present
rows' features moved. The head is fitted to all moments before that, so that a head which knows
nothing of the new rows does not wrench the body, and again afterwards.
"""

import contextlib
import itertools
import warnings
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from ..aliases import Batch
from ..compat.split_batch import gathered, rows_of
from ..rehearsal import Moments
from ..rehearsal.cut import FEATURES
from ..rehearsal.moments import UNLIMITED
from ..training.fit_data import ArrayData, FitData
from .body import Body
from .held_memory import HeldMemory
from .lesson import Summariser
from .student import distil

_MOST_ROWS, _MOST_BYTES, _BATCH_SIZE = 2048, 2**28, 64


@contextlib.contextmanager
def carrying(
    model: keras.Model,
    held: HeldMemory,
    summariser: Summariser,
    body: Body,
    fragment: FitData,
    rng: np.random.Generator,
) -> Iterator[None]:
    """A block in which `model` trains on `fragment`, body and all."""
    if isinstance(fragment.fit_arguments["x"], Generator):
        if held.store is not None:
            warnings.warn(
                "A generator can be read only once, so the kept moments cannot follow the body as "
                "it trains, and the model will forget. Pass arrays or a dataset.",
                stacklevel=5,
            )
        yield
        return
    cut, batches = held.cut, some_rows(fragment, rng)

    def features() -> Batch:
        parts = gathered(map(cut.of_batch, batches))
        return keras.tree.map_structure(
            lambda *a: a[0] if a[0] is None else np.concatenate(a), *parts
        )

    def fit_head(rows: Batch) -> None:
        present = summariser.moments_of(rows)
        if present is not None and present.weight and present.form.has_one_label:
            present = present.scaled((fragment.rows or rows_of(rows)) / rows_of(rows))
            both = present if held.store is None else held.store.joined(present, UNLIMITED)
            distil(model, cut, [(cut, both)], None, class_share=1)

    before = features()
    fit_head(before)
    yield
    if isinstance(store := held.store, Moments):
        after = features()
        carried = store.carried(before[0][FEATURES], after[0][FEATURES])
        held.write(replace(held.read(), store=carried))
        fit_head(after)
        if (
            summariser.on_draws
            and isinstance(fragment, ArrayData)
            and rows_of(after) == fragment.rows
        ):
            body.note(fragment, replace(fragment, x=after[0], columns=()))  # for its moments


def some_rows(fragment: FitData, rng: np.random.Generator) -> list[Any]:
    """Batches that stay the same while the body trains, in bounded memory."""
    example = keras.tree.flatten(fragment.example(1)[0])
    row_bytes = sum(leaf[:1].nbytes for leaf in example if isinstance(leaf, np.ndarray))
    most = int(np.clip(_MOST_BYTES // max(row_bytes, 1), _BATCH_SIZE, _MOST_ROWS))
    if isinstance(fragment, ArrayData) or not fragment.is_read_in_steps:
        return list(fragment.sample(_BATCH_SIZE, most, rng))
    return list(
        itertools.islice(fragment.batches(_BATCH_SIZE), most // _BATCH_SIZE)
    )  # it may not end
