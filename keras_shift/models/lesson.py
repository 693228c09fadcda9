"""Measuring what one fragment teaches: its Fisher, and what is kept of it for rehearsal."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from ..compat.loss_terms import loss_terms
from ..fisher.measuring import FisherPass
from ..rehearsal import REHEARSALS, Store
from ..rehearsal.pooled_sample import PooledSample
from ..rehearsal.sample import Sample
from ..rehearsal.store import CannotKeepError
from ..states import checksum
from ..training.checks import BadDataError, DivergenceError
from ..training.fit_data import EMPTY, ArrayData, FitData, ShardedData
from ..training.trainer import Trainer
from .memory import Memory


def lesson_of(
    model: Any,
    trainer: Trainer,
    fisher: FisherPass,
    fragment: FitData,
    rng: np.random.Generator,
    batch_size: int | None,
    max_examples: int | None,
) -> Memory:
    """The memory of `fragment` alone, at the present weights of the `FisherModel` `model`."""
    seed = int(rng.integers(2**62))
    batch_size = fisher.batch_size(batch_size)
    batches = fragment.sample(batch_size, max_examples, rng)
    if not isinstance(fragment, ArrayData):
        batches = trainer.checked(batches)
    sample = None
    if model.rehearsal:
        sample = (PooledSample if isinstance(fragment, ShardedData) else Sample)(
            lambda y, weights: loss_terms(model, y, trainer.outputs, weights),
            np.random.default_rng(seed),
            REHEARSALS[model.rehearsal].rows_needed(model.rehearsal_size),
        )
        batches = sample.watch(batches)
    with trainer.explaining(fragment):
        posterior = fisher.measure(batches, seed, batch_size)
        if not posterior.rows:
            raise BadDataError(EMPTY)
        factor = (fragment.rows or posterior.rows) / posterior.rows
        posterior = replace(posterior * factor, fragments=1.0)
        if not all(np.isfinite(array).all() for array in posterior.arrays().values()):
            raise DivergenceError(
                "The Fisher has NaN or infinite values, so it was not added. Check the network's "
                "weights, and scale very large inputs down."
            )
    store = None if sample is None else _store(model, sample)
    diagonals = (block.diagonal() for block in posterior.blocks)
    mark = checksum([*posterior.anchor.values(), *diagonals])
    return Memory(posterior, store and store.scaled(factor), (mark,))


def _store(model: Any, sample: Sample) -> Store | None:
    kind, earlier = REHEARSALS[model.rehearsal], model.kept_for_rehearsal()
    try:
        if sample.problem:
            raise CannotKeepError(sample.problem)
        store = kind.of(sample, model.network, model.rehearsal_size)
        if earlier is not None:
            earlier.require_room_for(store, model.rehearsal_size)
    except CannotKeepError as error:
        warnings.warn(
            f"No {kind.kind} were kept of this fragment, so the Fisher penalty alone protects it. "
            f"The cause: {error}.",
            stacklevel=2,
        )
        return None
    return store
