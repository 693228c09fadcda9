"""Reading datasets and cutting them into fragments."""

from .coding import Coding, Column
from .corruptions import CORRUPTIONS, corrupt
from .dataset import Dataset
from .errors import DataError, DataWarning
from .fragments import SPLITS, Fragment, fragment
from .images import IMAGE_NAMES, is_available, load_images
from .loading import load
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
from .sources import keel_names

__all__ = [
    "CORRUPTIONS",
    "IMAGE_NAMES",
    "SPLITS",
    "Coding",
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
