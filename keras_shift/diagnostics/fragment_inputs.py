"""Read the fragments that a diagnostic compares."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..weighting.columns import Columns


class FragmentInputs:
    """The inputs of two or more fragments with the same columns. Missing values are NaN."""

    def __init__(self, inputs: Mapping[str, Any], feature_names: Sequence[str] | None) -> None:
        if len(inputs) < 2:
            raise ValueError(f"Shift needs at least 2 fragments to compare. Got {len(inputs)}.")
        self._names = list(inputs)
        self._columns = Columns(inputs, feature_names, allow_missing=True)
        self._inputs = [_indexable(x) for x in inputs.values()]
        self.feature_names = self._columns.names
        self.sizes = [x.shape[0] for x in self._inputs]
        if 0 in self.sizes:
            raise ValueError(f"`{self._names[self.sizes.index(0)]}` has no rows.")

    def matrix(self, index: int, rows: Any) -> np.ndarray:
        """Some rows of one fragment. A whole fragment of images can be too large as floats."""
        x = self._inputs[index]
        return self._columns.matrix(getattr(x, "iloc", x)[rows], self._names[index])


def _indexable(x: Any) -> Any:
    if hasattr(x, "iloc"):
        return x
    return x.tocsr() if hasattr(x, "tocsr") else np.asarray(x)


def read(
    fragments: Iterable[Any], feature_names: Sequence[str] | None = None
) -> tuple[FragmentInputs, list[Any]]:
    """Split items that are `x` or `(x, y)` into the inputs and each one's labels, or None."""
    pairs = [item if isinstance(item, tuple) else (item,) for item in fragments]
    inputs = {f"fragments[{i}]": pair[0] for i, pair in enumerate(pairs)}
    return FragmentInputs(inputs, feature_names), [
        pair[1] if len(pair) > 1 else None for pair in pairs
    ]
