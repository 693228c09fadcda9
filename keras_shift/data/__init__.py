"""Reading datasets and cutting them into fragments.

`load` reads a file or a named dataset, `fragment` cuts it into parts that stand for sites or
months, and `Scaler` scales a table's columns. A `Coding` reads more files as the first was read.
`corrupt` adds noise, blur or weather to images, and the `read_` functions read sensor recordings.
"""

from .datasets.corruptions import CORRUPTIONS, corrupt
from .datasets.images import IMAGE_NAMES, is_available, load_images
from .datasets.keel import keel_names
from .datasets.sensors import (
    Recordings,
    SubjectSplit,
    Windows,
    read_jigsaws,
    read_recordings,
    read_strokerehab,
    split_by_subject,
)
from .errors import DataError, DataWarning
from .fragments import SPLITS, Fragment, fragment
from .loading import load
from .parts import Part, read_parts
from .tables.coding import Coding, Column
from .tables.dataset import Dataset
from .tables.scaler import Scaler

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
    "Part",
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
    "read_parts",
    "read_recordings",
    "read_strokerehab",
    "split_by_subject",
]
