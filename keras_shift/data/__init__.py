"""Reading datasets and cutting them into fragments.

`load` reads a file or a named dataset, `fragment` cuts it into parts that stand for sites or
months, and `Scaler` scales a table's columns. A `Coding` reads more files as the first was read.
`corrupt` adds noise, blur or weather to images, and the `read_` functions read sensor recordings.
"""

from .datasets.corruptions.catalog import CORRUPTIONS, corrupt
from .datasets.images.catalog import IMAGE_NAMES
from .datasets.images.loading import data_folder, is_available, load_images
from .datasets.keel import keel_names
from .datasets.sensors.jigsaws import read_jigsaws
from .datasets.sensors.npz import read_recordings
from .datasets.sensors.recordings import Recordings
from .datasets.sensors.split import SubjectSplit, split_by_subject
from .datasets.sensors.strokerehab import read_strokerehab
from .datasets.sensors.windows import Windows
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
    "data_folder",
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
