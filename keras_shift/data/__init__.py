"""Reading datasets and cutting them into fragments."""

from .corruptions import CORRUPTIONS, corrupt
from .dataset import Column, Dataset
from .errors import DataError, DataWarning
from .fragments import SPLITS, Fragment, fragment
from .images import IMAGE_NAMES, is_available, load_images
from .loading import keel_names, load
from .scaler import Scaler
from .sensors import (
    Recordings,
    SubjectSplit,
    Windows,
    read_jigsaws,
    read_recordings,
    read_strokerehab,
    split_by_subject,
)

__all__ = [
    "CORRUPTIONS",
    "IMAGE_NAMES",
    "SPLITS",
    "Column",
    "DataError",
    "DataWarning",
    "Dataset",
    "Fragment",
    "Recordings",
    "Scaler",
    "SubjectSplit",
    "Windows",
    "corrupt",
    "fragment",
    "is_available",
    "keel_names",
    "load",
    "load_images",
    "read_jigsaws",
    "read_recordings",
    "read_strokerehab",
    "split_by_subject",
]
