"""Reading class labels in any of the forms that Keras's losses take."""

from typing import Any

import numpy as np

UNLABELLED = -1


def class_numbers(y: Any, sample_weight: Any, shape: tuple[int, ...]) -> np.ndarray:
    """The class at each position of each row, or `UNLABELLED`.

    Args:
        y: Class numbers, one-hot labels, or 0 and 1 for a single output. Below 0 is unlabelled.
        sample_weight: `None`, or 0 for each row or position that is unlabelled.
        shape: Of the model's scores, `(rows, positions, outputs)`.
    """
    rows, positions, outputs = shape
    classes = max(outputs, 2)
    y = np.asarray(y)
    if y.dtype.kind not in "biuf":
        raise ValueError(
            f"`y` must hold the class numbers that the model was trained on. Received: {y.dtype}"
        )
    y = y.astype(float)
    if outputs > 1 and y.shape[-1:] == (outputs,) and y.size == rows * positions * outputs:
        totals = y.sum(-1)
        if y.min() < 0 or not np.all((np.abs(totals - 1) < 0.01) | (totals == 0)):
            raise ValueError(
                "`y` must name one class for each example, but its rows do not add up to 1. For "
                "several labels at once or a regression, adapt without a reference."
            )
        y = np.where(totals == 0, UNLABELLED, y.argmax(-1))
    if y.shape[:1] != (rows,) or y.size != rows * positions:
        raise ValueError(
            f"`y` must have {positions} label(s) for each row of `x`, as the model's outputs do. "
            f"Received: shape {y.shape} for {rows} rows"
        )
    y = y.reshape(rows, positions)
    if sample_weight is not None:
        weights = np.asarray(sample_weight)
        if weights.shape[:1] != (rows,) or weights.size not in (rows, y.size):
            raise ValueError(
                "`sample_weight` must have one value for each row or each label. "
                f"Received: shape {weights.shape} for {rows} rows"
            )
        y = np.where(weights.reshape(rows, -1) == 0, UNLABELLED, y)
    wrong = (y != np.round(y)) | (y >= classes)
    if wrong.any():
        raise ValueError(
            f"`y` must hold class numbers from 0 to {classes - 1}, or -1 for no label. For a "
            f"regression, adapt without a reference. Received: {y[wrong][0]:g}"
        )
    return np.maximum(y, UNLABELLED).astype(int)
