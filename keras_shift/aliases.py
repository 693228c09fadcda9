"""Names for the kinds of value that pass between the packages."""

from typing import Any, TypeAlias

import numpy as np

Tree: TypeAlias = Any
"""A tensor or array, or nested tuples and dictionaries of them, as Keras takes and gives."""

Batch: TypeAlias = tuple[Tree, Tree, Tree]
"""Inputs, labels and sample weights. The last two may be None."""

Logs: TypeAlias = dict[str, Any]
"""A step's or an epoch's loss and metrics, by name."""

State: TypeAlias = dict[str, np.ndarray]
"""Named arrays. A colon in a name ends a section, as in `optimizer:3`. Treated as read-only."""

Key: TypeAlias = str
"""A weight's name in its network, such as `2.kernel`, which copying and saving keep."""

Shape: TypeAlias = tuple[int, ...]
