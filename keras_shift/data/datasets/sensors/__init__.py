"""Sensor recordings: readers, windows and splits by subject."""

from .jigsaws import read_jigsaws
from .npz import read_recordings
from .recordings import Recordings
from .split import SubjectSplit, split_by_subject
from .strokerehab import read_strokerehab
from .windows import Windows

__all__ = [
    "Recordings",
    "SubjectSplit",
    "Windows",
    "read_jigsaws",
    "read_recordings",
    "read_strokerehab",
    "split_by_subject",
]
