"""Imputing and scaling a table with statistics from training rows alone."""

import json
import os
import warnings
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.exceptions import NotFittedError

from ... import disclosure
from ...files import written_atomically
from ...text import listing, quote
from ..errors import DataError, DataWarning

_FORMAT_VERSION = 1
KNEE = 4.0  # standard deviations; values further out grow only logarithmically


class Scaler(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fills missing numbers and brings a table's columns to one scale.

    A column is standardised, after a signed `log1p` if it is skewed, and its missing cells become
    its mean. Shifted data can lie far outside the rows that the scaler saw, so values beyond four
    standard deviations are compressed; they keep their order.

    Columns of zeros and ones are only centred. A column that is constant or empty in the fitted
    rows still passes on what later rows hold.

    A saved scaler must not give a row away. So a column in which fewer than 10 rows have a value
    counts as empty, one in which so few differ from the rest counts as constant, and extreme values
    are drawn in before they are measured.

    It is a scikit-learn transformer, so it can be a step of a `Pipeline`.

    Args:
        log: Which columns get `sign(x) * log1p(|x|)` first: all (`True`), none (`False`), or
            those with a skew above 1 that the logarithm reduces (`"auto"`).
        exact: Measure every value as it is, for a scaler that stays with its rows. A table of fewer
            than 10 rows is always measured so.

    Attributes:
        log_: For each column, whether it gets the logarithm.
        mean_: What is then subtracted.
        scale_: What the difference is divided by.

    Example:
        >>> scaler = Scaler().fit([[1.0], [3.0]])
        >>> scaler.transform([[3.0], [np.nan]]).tolist()
        [[1.0], [0.0]]
    """

    _has_few_rows = False

    def __init__(self, log: bool | Literal["auto"] = "auto", *, exact: bool = False) -> None:
        if log not in (True, False, "auto"):
            raise ValueError(f"log must be True, False or 'auto'. Received: {log!r}")
        self.log, self.exact = log, exact

    def fit(self, x: ArrayLike, y: object = None) -> Self:
        """Learns each column's statistics from `x`, the training rows, and returns the scaler."""
        names, x = _names(x), _table(x)
        if not len(x):
            raise DataError("A Scaler cannot be fitted on no rows.")
        self._has_few_rows = len(x) < disclosure.FEWEST_ROWS
        fitted = [self._fit_column(column[~np.isnan(column)].astype(float)) for column in x.T]
        self.log_, self.mean_, self.scale_ = map(np.array, zip(*fitted, strict=True))
        self._name_features(names)
        return self

    def transform(self, x: ArrayLike) -> np.ndarray:
        """Returns a scaled float32 copy of `x` with no missing values."""
        self._require_fitted()
        names, known = _names(x), list(getattr(self, "feature_names_in_", ()))
        if names and known and names != known and sorted(names) == sorted(set(known)):
            x = x[known]  # type: ignore[index, call-overload]
        elif moved := [a for a, b in zip(names, known, strict=False) if a != b and a in known]:
            raise DataError(
                f"x has other columns than the Scaler was fitted on, and {quote(moved[0])} is in "
                f"another place. Give it the columns {listing(known)}."
            )
        z = _table(x).astype(float)
        if z.shape[1] != len(self.mean_):
            raise DataError(f"x has {z.shape[1]} columns; the Scaler knows {len(self.mean_)}.")
        z[:, self.log_] = signed_log(z[:, self.log_])
        z -= self.mean_
        z /= self.scale_
        z[np.isnan(z)] = 0
        far = np.abs(z) > KNEE
        z[far] = np.sign(z[far]) * (KNEE + np.log1p(np.abs(z[far]) - KNEE))
        return z.astype(np.float32)

    def get_config(self) -> dict[str, Any]:
        """The fitted scaler in plain values, ready for `json.dumps`."""
        self._require_fitted()
        return {
            "format_version": _FORMAT_VERSION,
            "log": self.log,
            "names": list(getattr(self, "feature_names_in_", ())),
            "logged": self.log_.tolist(),
            "mean": self.mean_.tolist(),
            "scale": self.scale_.tolist(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """The scaler that `get_config` described."""
        if config["format_version"] > _FORMAT_VERSION:
            raise DataError("This Scaler comes from a later release. Upgrade keras-shift.")
        scaler = cls(config["log"])
        values = np.array([config[name] for name in ("logged", "mean", "scale")], float)
        if values.ndim != 2 or not np.isfinite(values).all() or not (values[2] > 0).all():
            raise DataError("The saved Scaler is damaged.")
        scaler.log_, scaler.mean_, scaler.scale_ = values[0] > 0, values[1], values[2]
        scaler._name_features(config["names"])
        return scaler

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the fitted scaler as JSON, whole or not at all."""
        if self._has_few_rows:
            message = "This Scaler was fitted on so few rows that its file gives them away."
            warnings.warn(message, DataWarning, stacklevel=2)
        with written_atomically(Path(path)) as draft:
            draft.write_text(json.dumps(self.get_config()))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads what `save` wrote."""
        try:
            return cls.from_config(json.loads(Path(path).read_bytes()))
        except (KeyError, TypeError, ValueError) as error:
            raise DataError(f"{path} cannot be read as a saved Scaler: {error}") from error

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _name_features(self, names: list[str]) -> None:
        """Sets the attributes from which scikit-learn names the outputs."""
        self.n_features_in_ = len(self.mean_)
        self.__dict__.pop("feature_names_in_", None)
        if names:
            self.feature_names_in_ = np.array(names, object)

    def _require_fitted(self) -> None:
        if not hasattr(self, "mean_"):
            raise NotFittedError("This Scaler is not fitted. Call fit on the training rows first.")

    def _fit_column(self, values: np.ndarray) -> tuple[bool, float, float]:
        is_exact = self.exact or self._has_few_rows
        if len(values) < (1 if is_exact else disclosure.FEWEST_ROWS):
            return bool(self.log), 0.0, 1.0

        def measured(column: np.ndarray) -> np.ndarray:
            return column if is_exact else disclosure.without_rare_cells(column)

        plain, logged = measured(values), measured(signed_log(values))
        if ((plain == 0) | (plain == 1)).all():
            return False, plain.mean(), 1.0
        log = _skew(plain) > max(1, _skew(logged)) if self.log == "auto" else bool(self.log)
        values = logged if log else plain
        mean = values.mean()
        return log, mean, values.std() if np.ptp(values) else max(abs(mean), 1.0)


def _names(x: ArrayLike) -> list[str]:
    """A DataFrame's column names, if they are all text."""
    names = list(getattr(x, "columns", ()))
    return names if all(isinstance(name, str) for name in names) else []


def _table(x: ArrayLike) -> np.ndarray:
    x = np.asarray(x)
    if x.dtype.kind != "f":
        x = x.astype(float)
    if x.ndim != 2 or not x.shape[1]:
        raise DataError(f"A Scaler takes a table, (rows, columns). Received shape: {x.shape}")
    if np.isinf(x).any():
        raise DataError("x holds infinite values. Replace them, with NaN if they are unknown.")
    return x


def signed_log(x: np.ndarray) -> np.ndarray:
    return np.sign(x) * np.log1p(np.abs(x))


def _skew(values: np.ndarray) -> float:
    if not np.ptp(values):
        return 0.0
    z = (values - values.mean()) / values.std()
    return float(abs(np.mean(z * z * z)))
