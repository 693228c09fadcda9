"""JIGSAWS (Gao et al. 2014): the kinematics of a surgical robot, labelled with gestures."""

import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ....text import quote
from ...errors import DataError, DataWarning
from ...tables.formats.contents import as_text
from .recordings import UNLABELLED, Recordings, Trial, join

_TASKS = ("Suturing", "Knot_Tying", "Needle_Passing")
_GESTURES = tuple(f"G{number}" for number in range(1, 16))
_ARMS = ("master_left", "master_right", "patient_side_1", "patient_side_2")
_MEASURES = {"position": 3, "rotation": 9, "velocity": 3, "angular_velocity": 3, "gripper": 1}
_CHANNELS = tuple(
    f"{arm}_{measure}_{index}"
    for arm in _ARMS
    for measure, count in _MEASURES.items()
    for index in range(count)
)
_WHERE = (
    "Request JIGSAWS at https://cirl.lcsr.jhu.edu/research/hmm/datasets/jigsaws_release/ and "
    "unpack it so that there are files such as"
)


def read_jigsaws(
    folder: str | os.PathLike[str], *, tasks: str | Sequence[str] | None = None
) -> Recordings:
    """Reads JIGSAWS: 76 channels at 30 Hz, subjects "B" to "I", gestures "G1" to "G15".

    A trial with no transcription is unlabelled throughout, as are the frames outside its spans.
    "G7" keeps its place among the 15 classes, though it never occurs.

    Args:
        folder: Holds a folder for each task, with `kinematics/AllGestures/` and `transcriptions/`
            in it. A task's own folder will do too.
        tasks: Among "Suturing", "Knot_Tying" and "Needle_Passing". The default is those present.

    Example:
        >>> import keras_shift as ks
        >>> split = ks.data.split_by_subject(ks.data.read_jigsaws("JIGSAWS"))  # doctest: +SKIP
    """
    root = Path(folder).expanduser()
    wanted = [tasks] if isinstance(tasks, str) else list(_TASKS if tasks is None else tasks)
    if not wanted or not set(wanted) <= set(_TASKS):
        raise ValueError(f"`tasks` must be among {_TASKS}. Received: tasks={tasks!r}")

    trials = []
    for task in dict.fromkeys(wanted):
        home = root if (root / "kinematics").is_dir() else root / task
        files = sorted(home.glob(f"kinematics/AllGestures/{task}_[A-Z][0-9][0-9][0-9].txt"))
        if not files and tasks is not None:
            raise _missing(root, task)
        for file in files:
            signal = _read_kinematics(file)
            label = _read_transcription(home / "transcriptions" / file.name, len(signal))
            trials.append(Trial(file.stem[-4], signal, label))
    if not trials:
        raise _missing(root, wanted[0])
    if all((trial.label == UNLABELLED).all() for trial in trials):
        raise DataError(
            f"No trial in {root} has a transcription. Put each task's `transcriptions` folder "
            "beside its `kinematics` folder."
        )
    return join(
        trials, class_names=_GESTURES, channel_names=_CHANNELS, sample_rate_hz=30, name="jigsaws"
    )


def _missing(root: Path, task: str) -> DataError:
    example = root / task / "kinematics" / "AllGestures" / f"{task}_B001.txt"
    return DataError(f"{root} has no JIGSAWS trial of {task}. {_WHERE} {example}.")


def _lines(path: Path) -> list[tuple[str, list[str]]]:
    """Each line that is not blank: where it is, and its fields."""
    try:
        text = as_text(path.read_bytes())
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    numbered = enumerate(text.splitlines(), 1)
    return [(f"{path}, line {number}", line.split()) for number, line in numbered if line.strip()]


def _read_kinematics(path: Path) -> np.ndarray:
    lines = _lines(path)
    if not lines:
        raise DataError(f"{path} is empty. Unpack it again.")
    signal = np.empty((len(lines), len(_CHANNELS)), np.float32)
    for row, (place, fields) in zip(signal, lines, strict=True):
        if len(fields) != len(row):
            raise DataError(f"{place} has {len(fields)} values, not 76. Unpack the file again.")
        try:
            row[:] = fields
        except ValueError:
            row[:] = np.nan
        if not np.isfinite(row).all():
            raise DataError(f"{place} has a value that is no finite number. Unpack the file again.")
    return signal


def _read_transcription(path: Path, frames: int) -> np.ndarray:
    label = np.full(frames, UNLABELLED, np.int32)
    for place, fields in _lines(path) if path.exists() else []:
        text = " ".join(fields)
        span = re.fullmatch(r"([0-9]+) ([0-9]+) (G[0-9]+)", text)
        if not span or span[3] not in _GESTURES or not 1 <= int(span[1]) <= int(span[2]):
            raise DataError(
                f"{place} is {quote(text)}, but must be a first frame (from 1), a last frame and a "
                "gesture from G1 to G15, such as '80 219 G1'."
            )
        if int(span[2]) > frames:
            warnings.warn(
                f"{place} ends at frame {span[2]}, but the trial has {frames}. The rest "
                "is left out.",
                DataWarning,
                stacklevel=3,
            )
        label[int(span[1]) - 1 : int(span[2])] = _GESTURES.index(span[3])
    return label
