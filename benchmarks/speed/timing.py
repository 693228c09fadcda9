"""Timing several things in turn, so that a slow spell of the machine falls on all of them."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np

from .table import Row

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
    """The medians of both, and the quartiles of the rounds' ratios."""
    low, high = np.percentile(np.divide(seconds, baseline), [25, 75])
    value, against = statistics.median(seconds), statistics.median(baseline)
    return Row(measure, value, against, "s", f"at most {most:g}×", (low, high))
