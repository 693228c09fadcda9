"""Sensor recordings: readers, windows and splits by subject."""

from keras_shift.data.sensors._jigsaws import read_jigsaws
from keras_shift.data.sensors._npz import read_recordings
from keras_shift.data.sensors._recordings import Recordings
from keras_shift.data.sensors._split import SubjectSplit, split_by_subject
from keras_shift.data.sensors._strokerehab import read_strokerehab
from keras_shift.data.sensors._windows import Windows

__all__ = [
    "Recordings",
    "SubjectSplit",
    "Windows",
    "read_jigsaws",
    "read_recordings",
    "read_strokerehab",
    "split_by_subject",
]
