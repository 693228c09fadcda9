"""Training, validation and test windows that share no subject."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from ....arguments import check_choice
from ....text import listing, quote
from ...errors import DataError
from .recordings import Recordings, spans_of
from .windows import Windows

Subjects = float | int | Sequence[Any]


@dataclass(frozen=True, eq=False)
class SubjectSplit:
    """What `split_by_subject` returns.

    Attributes:
        train: Overlapping windows of the training subjects.
        validation: Windows of the validation subjects, without overlap.
        test: Windows of the test subjects, without overlap.
        mean: With `standardize="training"`, each channel's mean, and otherwise None. Give a new
            signal to the network as `(signal - mean) / deviation`.
        deviation: Likewise each channel's standard deviation, or 1 where it is constant.
    """

    train: Windows
    validation: Windows
    test: Windows
    mean: np.ndarray | None
    deviation: np.ndarray | None


def split_by_subject(
    recordings: Recordings,
    validation: Subjects = 0.15,
    test: Subjects = 0.18,
    *,
    length: int = 200,
    stride: int = 25,
    standardize: str | None = "training",
    seed: int | None = 0,
) -> SubjectSplit:
    """Holds out whole subjects, standardises each channel, and cuts windows.

    The default shares give the numbers of training, validation and test subjects in Kaku et al.
    (2020): 6, 1 and 1 for JIGSAWS, and 21, 5 and 6 for StrokeRehab. Windows with no labelled step
    are left out.

    Args:
        recordings: What a sensor reader returned.
        validation: A share of the subjects (a float), a number of them (an integer, 0 for none), or
            a list of them. Shares and numbers are drawn at random.
        test: Likewise. The remaining subjects are for training.
        length: Steps in a window.
        stride: Steps between the starts of training windows.
        standardize: `"training"` uses the training subjects' mean and deviation for everyone.
            `"recording"` uses each recording's own, which removes a sensor's offset but needs the
            whole recording at test time. None leaves the signal as it is.
        seed: Chooses the subjects.

    Example:
        >>> import keras_shift as ks
        >>> import numpy as np
        >>> subject = np.repeat(np.arange(8), 400)
        >>> signal = np.random.default_rng(0).normal(size=(3200, 6))
        >>> recordings = ks.data.Recordings(signal, subject % 2, subject, subject)
        >>> split = ks.data.split_by_subject(recordings)
        >>> split.train.x.shape, split.test.x.shape
        ((54, 200, 6), (2, 200, 6))
    """
    check_choice("standardize", standardize, ("training", "recording", None))
    parts = _deal(recordings, {"test": test, "validation": validation}, seed)

    mean = deviation = None
    if standardize == "training":
        spans = spans_of(recordings, parts["train"])
        mean, deviation = _moments([recordings.signal[span] for span in spans])
    if standardize is not None:
        signal = np.empty_like(recordings.signal)
        for span in recordings.spans:
            raw = recordings.signal[span]
            centre, spread = _moments([raw]) if mean is None else (mean, deviation)
            signal[span] = (raw - centre) / spread
        recordings = dataclasses.replace(recordings, signal=signal)

    windows = {}
    for part, subjects in parts.items():
        windows[part] = recordings.windows(
            length, stride if part == "train" else length, subjects=subjects
        )
        if subjects and not windows[part]:
            raise DataError(
                f"The {part} subjects of {quote(recordings.name)} ({listing(subjects)}) have no "
                f"window of {length} steps that holds a label. Lower `length`, or choose others."
            )
    return SubjectSplit(**windows, mean=mean, deviation=deviation)


def _deal(
    recordings: Recordings, wanted: dict[str, Subjects], seed: int | None
) -> dict[str, list[Any]]:
    """The subjects of each part: first those that are named, then a draw from the others."""
    everyone = recordings.subjects
    parts: dict[str, list[Any]] = {}
    counts = {}
    for part, choice in wanted.items():
        if isinstance(choice, Integral) and int(choice) >= 0:
            counts[part] = int(choice)
        elif isinstance(choice, Real) and 0 <= float(choice) < 1:
            counts[part] = max(int(choice != 0), round(float(choice) * len(everyone)))
        elif isinstance(choice, Sequence | np.ndarray | set) and not isinstance(choice, str):
            parts[part] = list(dict.fromkeys(choice))
            spans_of(recordings, parts[part])
        else:
            raise ValueError(
                f"`{part}` must be a share below 1, a number of subjects or a list of subjects. "
                f"Received: {part}={choice!r}"
            )
    named = [subject for subjects in parts.values() for subject in subjects]
    if twice := [subject for subject in everyone if named.count(subject) > 1]:
        raise DataError(f"`validation` and `test` both list {listing(twice)}. Keep them apart.")
    held_out = len(named) + sum(counts.values())
    if held_out >= len(everyone):
        raise DataError(
            f"Holding out {held_out} of the {len(everyone)} subjects of {quote(recordings.name)} "
            "leaves none to train on. Lower `validation` or `test`; either may be 0."
        )
    order = np.random.default_rng(seed).permutation(len(everyone))
    free = [everyone[index] for index in order if everyone[index] not in named]
    for part, count in counts.items():
        parts[part], free = free[:count], free[count:]
    return {"train": free, **parts}


def _moments(signals: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    steps = sum(map(len, signals))
    mean = np.sum([signal.sum(axis=0, dtype=np.float64) for signal in signals], axis=0) / steps
    squares = np.sum([np.square(signal - mean).sum(axis=0) for signal in signals], axis=0)
    deviation = np.sqrt(squares / steps)
    return mean, np.where(deviation > 1e-9 * np.abs(mean), deviation, 1.0)
