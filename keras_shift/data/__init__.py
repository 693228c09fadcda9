"""Reading datasets and cutting them into fragments."""

from .dataset import Column, Dataset
from .errors import DataError, DataWarning, printable
from .fragments import SPLITS, Fragment, fragment
from .scaler import Scaler

__all__ = [
    "SPLITS",
    "Column",
    "DataError",
    "DataWarning",
    "Dataset",
    "Fragment",
    "Scaler",
    "fragment",
    "printable",
]
