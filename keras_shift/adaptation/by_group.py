"""Predicting each subject's rows under that subject's own statistics."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..arguments import check_count
from . import inventory, samples
from .measuring import MEMORY_LIMIT, Measurer, on_one_device

PRIOR_SIZE = 64


def predict_by_group(
    model: keras.Model,
    x: Any,
    groups: Any,
    prior_size: float = PRIOR_SIZE,
    batch_size: int = 128,
    *,
    memory_limit: int = MEMORY_LIMIT,
    seed: int = 0,
) -> Any:
    """Predicts `x`, normalizing each group of rows by that group's own statistics.

    The rows of one group come out as from `calibrate(model, rows, prior_size).predict(rows)`, so no
    group affects another, and order and batch size do not matter. The model is copied and traced
    once for all groups, and each row takes one forward pass. `model` is left as it is.

    Args:
        model: As for `calibrate`.
        x: An array, or a list or dict of arrays for a model with several inputs.
        groups: For each row, its subject, device or condition: numbers, strings or dates.
        prior_size: Blend in the training statistics, counted as this many examples, so that a tiny
            group leans on them. With 0, a group of one row is normalized by itself.
        batch_size: The rows predicted at a time, in a group too large for `memory_limit`.
        memory_limit: As for `calibrate`.
        seed: As for `calibrate`.

    Returns:
        What `model.predict(x)` returns, with the rows in the order of `x`.

    Example:
        >>> model = keras.Sequential([keras.Input((1,)), keras.layers.BatchNormalization()])
        >>> x = np.array([[4.0], [100.0], [6.0], [120.0]])
        >>> ks.predict_by_group(model, x, ["a", "b", "a", "b"], prior_size=0).round(2).tolist()
        [[-1.0], [-1.0], [1.0], [1.0]]
    """
    network = inventory.network_of(model)
    check_count("batch_size", batch_size)
    check_count("seed", seed, least=0)
    x = samples.as_arrays(x)
    members = rows_by_group(groups, samples.rows(x))

    def predict() -> Any:
        measurer = Measurer(network, prior_size, memory_limit)
        measurer.prepare(x)
        inventory.require_some(measurer.used, network)
        return predict_groups(measurer, x, members, batch_size, seed)

    return on_one_device(predict)


def rows_by_group(groups: Any, rows: int) -> dict[Any, np.ndarray]:
    """The indices of each group's rows, with the groups in order of first appearance."""
    labels = np.asarray(groups, dtype=object if isinstance(groups, list | tuple) else None)
    if labels.shape not in ((rows,), (rows, 1)):
        raise ValueError(
            f"`groups` must have one label for each of the {rows} rows of `x`. "
            f"Received: groups.shape={labels.shape}"
        )
    if not rows:
        raise ValueError("`x` has no rows, so there are no statistics to estimate.")
    members: dict[Any, list[int]] = {}
    for row, label in enumerate(labels.ravel().tolist()):
        members.setdefault(label, []).append(row)
    for label, index in members.items():
        # NaN differs from itself, and pandas's NA compares as NA.
        if label is None or not isinstance(same := label == label, bool | np.bool_) or not same:
            raise ValueError(
                f"`groups` has no label for row {index[0]}. Give such rows a group of their own, "
                "or drop them."
            )
    return {label: np.array(index) for label, index in members.items()}


def predict_groups(
    measurer: Measurer,
    x: samples.Arrays,
    members: dict[Any, np.ndarray],
    batch_size: int,
    seed: int,
) -> Any:
    """The measurer's outputs on all rows of `x`, each group under its own statistics."""
    results: list[np.ndarray] = []
    for label, group in members.items():
        try:
            for index, outputs in _predict_group(measurer, x, group, batch_size, seed):
                parts = [part.numpy() for part in tf.nest.flatten(outputs)]
                results = results or [_room_for(part, index, samples.rows(x)) for part in parts]
                for result, part in zip(results, parts, strict=True):
                    result[index] = part
        except ValueError as error:
            raise ValueError(f"In group {label!r}: {error}") from error
    return tf.nest.pack_sequence_as(outputs, results)


def _predict_group(
    measurer: Measurer, x: samples.Arrays, group: np.ndarray, batch_size: int, seed: int
) -> Iterator[tuple[np.ndarray, Any]]:
    if len(group) <= measurer.capacity:
        yield group, measurer.estimate(samples.take(x, group), len(group))[0]
        return
    batches = list(samples.slices(group, min(batch_size, measurer.capacity)))
    statistics = measurer.estimate_stream((samples.take(x, index) for index in batches), seed)
    for index in batches:
        yield index, measurer.predict(samples.take(x, index), statistics)


def _room_for(part: np.ndarray, index: np.ndarray, rows: int) -> np.ndarray:
    if np.shape(part)[:1] != index.shape:
        raise ValueError(
            f"Every output must have one row per input row. Received: shape {np.shape(part)} for "
            f"{len(index)} rows"
        )
    return np.empty((rows, *part.shape[1:]), part.dtype)
