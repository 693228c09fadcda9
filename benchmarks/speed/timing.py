"""Timing several things in turn, so that a slow spell of the machine falls on all of them."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np


class Row(NamedTuple):
    """One line of the table."""

    measure: str
    value: str
    baseline: str
    ratio: str
    target: str


Seconds = dict[str, list[float]]


def timed(function: Callable[..., object], *args: Any, **kwargs: Any) -> float:
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def timed_pass(method: Callable[..., object], *args: Any, **kwargs: Any) -> float:
    """The time from calling `fit` or `predict` to the end of its last epoch or batch.

    After that, Keras may wait for tf.data's tuning thread, which wakes at doubling intervals. The
    wait would round different times up to the same value.
    """
    times = [time.perf_counter()]

    def note(*_: Any, **__: Any) -> None:
        times.append(time.perf_counter())

    stopwatch = keras.callbacks.LambdaCallback(on_epoch_end=note, on_predict_batch_end=note)
    method(*args, **kwargs, callbacks=[stopwatch], verbose=0)
    return times[-1] - times[0]


def alternately(timers: Mapping[str, Callable[[], float]], repeats: int) -> Seconds:
    """Each timer's results. A first round, which pays for tracing, is left out."""
    rounds = [[timer() for timer in timers.values()] for _ in range(repeats + 1)]
    return dict(zip(timers, map(list, zip(*rounds[1:], strict=True)), strict=True))


def compared(measure: str, seconds: list[float], baseline: list[float], most: float) -> Row:
    """The medians of both, and the median and quartiles of the rounds' ratios."""
    ratios = [ours / theirs for ours, theirs in zip(seconds, baseline, strict=True)]
    low, median, high = np.percentile(ratios, [25, 50, 75])
    return Row(
        measure,
        f"{statistics.median(seconds):.2f} s",
        f"{statistics.median(baseline):.2f} s",
        f"{median:.2f}× ({low:.2f} to {high:.2f})",
        f"at most {most:g}×",
    )
