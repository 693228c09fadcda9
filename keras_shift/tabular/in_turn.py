"""Several sites' rows at once, coded as a model that went from site to site would code them."""

from collections.abc import Sequence

import numpy as np

from ..data import Coding, Dataset
from ..data.tables.cells.slips import tamed
from . import growing
from .checks import recoded
from .first_coding import first_coding


def coded_in_turn(
    start: Dataset, sites: Sequence[Dataset], others: Dataset, can_grow: bool = True
) -> tuple[Coding, list[np.ndarray], np.ndarray]:
    """The coding that a model ends with, each site's inputs to it, and those of `others`.

    An input that a later site brought has, in the earlier sites' rows, the value that the model
    takes them to have had.

    Args:
        start: What the model was started from.
        sites: What it then learns, in turn.
        others: Rows that it only predicts.
        can_grow: If not, the network is made for exactly the features of `start`.
    """
    coding, inputs = first_coding(start, (), {}, keeps_width=not can_grow), list[np.ndarray]()
    for site in sites:
        grown = growing.grown(coding, site, (), can_grow) if coding.columns else coding
        if inputs and grown != coding:
            matrix = growing.change(coding, grown).matrix[:-1].astype(np.float32)
            inputs = [np.c_[x, np.ones(len(x), x.dtype)] @ matrix.T for x in inputs]
        coding = grown
        inputs.append(tamed(coding.scale(recoded(site, coding).x)))
    return coding, inputs, coding.scale(recoded(others, coding).x)
