"""Imputing and scaling a table with statistics from training rows alone."""

from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from .errors import DataError

_KNEE = 4.0  # standard deviations; values further out grow only logarithmically


class Scaler:
    """Fills missing numbers and brings a table's columns to one scale.

    A column is standardised, after a signed `log1p` if it is skewed, and its missing cells become
    its mean. Shifted data can lie far outside the rows that the scaler saw, so values beyond four
    standard deviations are compressed; they keep their order.

    Columns of zeros and ones are only centred. A column that is constant or empty in the fitted
    rows still passes on what later rows hold.

    Args:
        log: Which columns get `sign(x) * log1p(|x|)` first: all (`True`), none (`False`), or
            those with a skew above 1 that the logarithm reduces (`"auto"`).

    Attributes:
        log_: For each column, whether it gets the logarithm.
        mean_: What is then subtracted.
        scale_: What the difference is divided by.

    Example:
        >>> scaler = Scaler().fit([[1.0], [3.0]])
        >>> scaler.transform([[3.0], [np.nan]]).tolist()
        [[1.0], [0.0]]
    """

    def __init__(self, log: bool | Literal["auto"] = "auto") -> None:
        if log not in (True, False, "auto"):
            raise ValueError(f"log must be True, False or 'auto'. Received: {log!r}")
        self.log = log

    def fit(self, x: ArrayLike) -> Self:
        """Learns each column's statistics from `x`, the training rows, and returns the scaler."""
        x = _table(x)
        if not len(x):
            raise DataError("A Scaler cannot be fitted on no rows.")
        fitted = [self._fit_column(column[~np.isnan(column)].astype(float)) for column in x.T]
        self.log_, self.mean_, self.scale_ = map(np.array, zip(*fitted, strict=True))
        return self

    def transform(self, x: ArrayLike) -> np.ndarray:
        """Returns a scaled float32 copy of `x` with no missing values."""
        if not hasattr(self, "mean_"):
            raise ValueError("This Scaler is not fitted. Call fit on the training rows first.")
        z = _table(x).astype(float)
        if z.shape[1] != len(self.mean_):
            raise DataError(f"x has {z.shape[1]} columns; the Scaler knows {len(self.mean_)}.")
        z[:, self.log_] = _signed_log(z[:, self.log_])
        z -= self.mean_
        z /= self.scale_
        z[np.isnan(z)] = 0
        far = np.abs(z) > _KNEE
        z[far] = np.sign(z[far]) * (_KNEE + np.log1p(np.abs(z[far]) - _KNEE))
        return z.astype(np.float32)

    def fit_transform(self, x: ArrayLike) -> np.ndarray:
        """`fit(x).transform(x)`."""
        return self.fit(x).transform(x)

    def _fit_column(self, values: np.ndarray) -> tuple[bool, float, float]:
        if not len(values):
            return bool(self.log), 0.0, 1.0
        if ((values == 0) | (values == 1)).all():
            return False, values.mean(), 1.0
        logged = _signed_log(values)
        log = _skew(values) > max(1, _skew(logged)) if self.log == "auto" else bool(self.log)
        values = logged if log else values
        mean = values.mean()
        return log, mean, values.std() if np.ptp(values) else max(abs(mean), 1.0)


def _table(x: ArrayLike) -> np.ndarray:
    x = np.asarray(x)
    if x.dtype.kind != "f":
        x = x.astype(float)
    if x.ndim != 2 or not x.shape[1]:
        raise DataError(f"A Scaler takes a table, (rows, columns). Received shape: {x.shape}")
    if np.isinf(x).any():
        raise DataError("x holds infinite values. Replace them, with NaN if they are unknown.")
    return x


def _signed_log(x: np.ndarray) -> np.ndarray:
    return np.sign(x) * np.log1p(np.abs(x))


def _skew(values: np.ndarray) -> float:
    if not np.ptp(values):
        return 0.0
    z = (values - values.mean()) / values.std()
    return float(abs(np.mean(z * z * z)))
