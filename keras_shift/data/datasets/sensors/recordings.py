"""What every sensor reader returns."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from ....arguments import check_count
from ....text import listing, quote
from ...errors import DataError
from .windows import Windows

UNLABELLED = -1


@dataclass(frozen=True, eq=False, repr=False)
class Recordings:
    """Recordings laid end to end, with a label, a subject and a recording for each time step.

    A new recording starts wherever `recording` or `subject` changes.

    Attributes:
        signal: float32, (steps, channels), as measured.
        label: An index into `class_names`, or -1 for an unlabelled step.
        subject: Who was measured: integers or strings.
        recording: Which recording the step belongs to.
        class_names: The labels. The default numbers them.
        channel_names: One name for each channel. The default numbers them.
        sample_rate_hz: Steps per second, if known.
        name: The dataset's name.

    Example:
        >>> import keras_shift as ks
        >>> import numpy as np
        >>> subject = np.repeat(["ann", "bo"], 450)
        >>> recordings = ks.data.Recordings(np.ones((900, 3)), np.zeros(900, int), subject, subject)
        >>> recordings.windows(200).x.shape
        (4, 200, 3)
    """

    signal: np.ndarray
    label: np.ndarray
    subject: np.ndarray
    recording: np.ndarray
    _: KW_ONLY
    class_names: tuple[str, ...] = ()
    channel_names: tuple[str, ...] = ()
    sample_rate_hz: float | None = None
    name: str = "recordings"

    def __post_init__(self) -> None:
        signal = _checked_signal(np.asarray(self.signal))
        fields: dict[str, Any] = {"signal": signal}
        for name in ("label", "subject", "recording"):
            values = fields[name] = np.asarray(getattr(self, name))
            if values.shape != signal.shape[:1]:
                raise DataError(
                    f"`{name}` needs one value for each of the signal's {len(signal):,} steps, but "
                    f"has the shape {values.shape}."
                )
            if (values != values).any():
                raise DataError(f"`{name}` holds NaN. Give every step a value; -1 is 'no label'.")
        label = fields["label"] = _checked_labels(fields["label"], len(self.class_names))
        classes = self.class_names if len(self.class_names) else range(label.max() + 1)
        channels = self.channel_names if len(self.channel_names) else range(signal.shape[1])
        if len(channels) != signal.shape[1]:
            raise DataError(
                f"`channel_names` has {len(channels)} names for {signal.shape[1]} channels."
            )
        fields["class_names"] = tuple(map(str, classes))
        fields["channel_names"] = tuple(map(str, channels))
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    @cached_property
    def spans(self) -> tuple[slice, ...]:
        """The steps of each recording."""
        changes = (self.recording[1:] != self.recording[:-1]) | (
            self.subject[1:] != self.subject[:-1]
        )
        edges = [0, *(np.flatnonzero(changes) + 1).tolist(), len(self.signal)]
        return tuple(map(slice, edges[:-1], edges[1:]))

    @cached_property
    def subjects(self) -> tuple[Any, ...]:
        """The distinct subjects, sorted."""
        return tuple(np.unique(self.subject[[span.start for span in self.spans]]).tolist())

    def windows(
        self,
        length: int = 200,
        stride: int | None = None,
        *,
        subjects: Sequence[Any] | None = None,
        keep_unlabelled: bool = False,
    ) -> Windows["Recordings"]:
        """Cuts each recording into windows, and leaves out a tail that fills none.

        The signal is not standardised: `split_by_subject` does that.

        Args:
            length: Steps in a window.
            stride: Steps from one window's start to the next. The default is `length`: no overlap.
            subjects: Whose recordings to cut. The default is everyone's.
            keep_unlabelled: Keep the windows in which no step has a label.
        """
        length = check_count("length", length)
        stride = length if stride is None else check_count("stride", stride)
        runs = [
            np.arange(span.start, span.stop - length + 1, stride)
            for span in spans_of(self, self.subjects if subjects is None else subjects)
        ]
        starts = np.concatenate([np.empty(0, np.int64), *runs])
        if not keep_unlabelled:
            labelled = np.concatenate([[0], np.cumsum(self.label != UNLABELLED)])
            starts = starts[labelled[starts + length] > labelled[starts]]
        return Windows(self, starts, length)

    def __repr__(self) -> str:
        return (
            f"<Recordings {self.name!r}: {len(self.spans)} recordings of {len(self.subjects)} "
            f"subjects, signal {self.signal.shape}, {len(self.class_names)} classes>"
        )


class Trial(NamedTuple):
    """One recording, as a reader finds it."""

    subject: str
    signal: np.ndarray
    label: np.ndarray


def join(trials: Sequence[Trial], **fields: Any) -> Recordings:
    """Lays trials end to end, numbering them from 0."""
    lengths = [len(trial.signal) for trial in trials]
    return Recordings(
        np.concatenate([trial.signal for trial in trials]),
        np.concatenate([trial.label for trial in trials]),
        np.repeat([trial.subject for trial in trials], lengths),
        np.repeat(np.arange(len(trials), dtype=np.int32), lengths),
        **fields,
    )


def spans_of(recordings: Recordings, subjects: Sequence[Any]) -> list[slice]:
    """The spans of some subjects, all of whom must exist."""
    if isinstance(subjects, str | Integral):
        raise ValueError(f"Pass the subjects as a list, such as [{subjects!r}].")
    for subject in subjects:
        if subject not in recordings.subjects:
            kind = "strings" if isinstance(recordings.subjects[0], str) else "numbers"
            raise DataError(
                f"{quote(recordings.name)} has no subject {subject!r}. Its subjects are the {kind} "
                f"{listing(recordings.subjects)}."
            )
    chosen = set(subjects)
    return [span for span in recordings.spans if recordings.subject[span.start] in chosen]


def _checked_signal(signal: np.ndarray) -> np.ndarray:
    if signal.ndim == 1:
        signal = signal[:, None]
    if signal.ndim != 2 or signal.size == 0 or signal.dtype.kind not in "buif":
        raise DataError(
            "`signal` must be numbers of the shape (steps, channels), but is "
            f"{signal.dtype} of the shape {signal.shape}."
        )
    with np.errstate(over="ignore"):
        signal = signal.astype(np.float32, copy=False)
    if not np.isfinite(signal).all():
        step, channel = np.argwhere(~np.isfinite(signal))[0]
        raise DataError(
            f"`signal` is {signal[step, channel]} at step {step:,} of channel {channel}, counting "
            "from 0. Interpolate the gap, or cut it out and start a new recording after it."
        )
    return signal


def _checked_labels(label: np.ndarray, named: int) -> np.ndarray:
    kind = label.dtype.kind
    if kind not in "buif" or (kind == "f" and (label != np.floor(label)).any()):
        raise DataError(
            "`label` must hold class numbers from 0, and -1 for unlabelled steps, but is "
            f"{label.dtype}. Put the classes' names in `class_names`."
        )
    highest = named - 1 if named else np.iinfo(np.uint16).max
    if label.min() < UNLABELLED or label.max() > highest:
        raise DataError(
            f"`label` runs from {label.min()} to {label.max()}, but classes are numbered from 0 to "
            f"{highest}, and unlabelled steps are -1."
        )
    return label.astype(np.int32, copy=False)
