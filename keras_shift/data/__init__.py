"""Reading datasets and cutting them into fragments.

`load` reads a file or a named dataset, `fragment` cuts it into parts that stand for sites or
months, and `Scaler` scales a table's columns. A `Coding` reads more files as the first was read.
`corrupt` adds noise, blur or weather to images, and the `read_` functions read sensor recordings.
"""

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
