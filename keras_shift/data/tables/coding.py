"""How a file becomes a network's inputs and labels: inferred once, and applied to any other."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from ..errors import DataError
from .scaler import Scaler

_FORMAT_VERSION = 2
_VALUES_AT_ONCE = 2**22
FEW_ROWS = 30
TEXT_BYTES = 1024  # of a text, which make about 200 English words
BYTE_VALUES = 256
_SCALER_ROWS = 2_000  # of images or sequences, which have many values each


class _Read(Protocol):
    """A dataset or a coding."""

    @property
    def missing(self) -> tuple[str, ...]: ...

    @property
    def depths(self) -> tuple[tuple[float, float], ...]: ...


@dataclass(frozen=True)
class Column:
    """An input column as the file has it, before one-hot coding.

    Attributes:
        name: Its header.
        categories: The values of a nominal column, in the order of their features in `x`.
            `None` for a numeric column.
        missing: The number of empty cells.
        is_text: Whether it is free text, for a backbone to read. Its features are the text's first
            1,024 bytes of UTF-8, each divided by 256, and then zeros. They are never scaled.
    """

    name: str
    categories: tuple[str, ...] | None = None
    missing: int = 0
    is_text: bool = False

    @property
    def kind(self) -> str:
        """`"numeric"`, `"nominal"` or `"text"`."""
        if self.is_text:
            return "text"
        return "numeric" if self.categories is None else "nominal"

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names of the features that this column becomes."""
        if self.is_text:
            return tuple(f"{self.name}[{at}]" for at in range(TEXT_BYTES))
        if self.categories is None:
            return (self.name,)
        return tuple(f"{self.name}={category}" for category in self.categories)


@dataclass(frozen=True, eq=False, repr=False)
class Coding:
    """A dataset's columns, categories, classes and scaling, to read other files in the same way.

    Take one from `Dataset.coding`, and give it to `load`. That one names every category and is
    scaled to every row, so it should stay with them. A `TabularModel`'s is screened for travel.

    Attributes:
        columns: A table's input columns, in the order of `x`. Empty for images and sequences.
        shape: The shape of one example as `scale` gives it: that in `x`, and then the `flags`.
        scaler: Fitted to the last axis of `x`: a table's features, or the channels.
        target: The name of the target column.
        class_names: The labels. Empty for regression.
        target_mean: What `scale_target` subtracts from a quantity.
        target_scale: What it then divides by.
        unknown: The columns that have had no value at all, and may turn out not to hold numbers.
        constant: Those that have had only one number. Neither kind has a scale of its own yet.
        late: Those that were of these kinds, until a later site measured them.
        flags: Inputs that say whether a numeric column has a value. Each is the column's name, and
            whether it is an empty cell that turns the input on, or a number.
        missing: The values that mean "no value". `"chol=0"` holds for that column alone.
        depths: For each depth of picture that it has met, a value that the brightest pixel
            exceeds, and the value of white.
        keep_case: Whether labels that differ only in letter case are different.
        is_screened: Whether it is known to describe no fewer than 10 rows.

    Example:
        >>> dataset = ks.data.load("pima")
        >>> coding = ks.data.Coding.from_config(dataset.coding.get_config())
        >>> coding.scale(dataset.x).shape, coding.class_names
        ((768, 8), ('tested_negative', 'tested_positive'))
    """

    columns: tuple[Column, ...]
    shape: tuple[int, ...]
    scaler: Scaler
    target: str | None = None
    class_names: tuple[str, ...] = ()
    target_mean: float = 0.0
    target_scale: float = 1.0
    unknown: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    keep_case: bool = False
    is_screened: bool = False
    constant: tuple[str, ...] = ()
    late: tuple[str, ...] = ()
    flags: tuple[tuple[str, bool], ...] = ()
    depths: tuple[tuple[float, float], ...] = ()

    def __post_init__(self) -> None:
        width = len(self.feature_names) if len(self.shape) == 1 else self.shape[-1]
        names = (*self.class_names, *self.missing, *self.feature_names, self.target or "")
        if not (
            self.x_shape[-1] == width == len(self.scaler.mean_)
            and {name for name, _ in self.flags} <= set(self.numeric)
            and all(isinstance(name, str) for name in names)
            and len(set(self.class_names)) == len(self.class_names)
            and all(0 < white < math.inf for _, white in self.depths)
            and math.isfinite(self.target_mean)
            and 0 < self.target_scale < math.inf
        ):
            raise DataError("The coding is damaged: its columns, classes and scaling disagree.")

    @classmethod
    def fitted(
        cls, x: np.ndarray, y: np.ndarray | None, columns: Iterable[Column], **fields: Any
    ) -> Self:
        """The coding whose scaling suits these rows. `fields` are its other attributes."""
        columns = tuple(replace(column, missing=0) for column in columns)
        if x.ndim > 2:
            sample = x[:: max(len(x) // _SCALER_ROWS, 1)].reshape(-1, x.shape[-1])
            scaler = Scaler(False, exact=True).fit(sample)
        else:
            is_text = [column.is_text for column in columns for _ in column.feature_names]
            # Zeros get no scaling, so nothing is measured of a text.
            scaler = Scaler(exact=True).fit(np.where(is_text, 0, x) if any(is_text) else x)
            if len(x) < FEW_ROWS:  # their spread can be tiny by chance
                floor = np.where(scaler.log_, 0, np.abs(scaler.mean_) / len(x))
                scaler.scale_ = np.maximum(scaler.scale_, floor)
            fields["unknown"], fields["constant"] = _tame_flat_columns(scaler, x, columns)
        if y is not None and not fields.get("class_names"):
            fields["target_mean"], fields["target_scale"] = _target_scaling(y)
        return cls(columns, x.shape[1:], scaler, **fields)

    @property
    def feature_names(self) -> tuple[str, ...]:
        """One name for each column of a table's `x`."""
        return tuple(name for column in self.columns for name in column.feature_names)

    @property
    def texts(self) -> tuple[str, ...]:
        """The names of the columns of free text."""
        return tuple(column.name for column in self.columns if column.is_text)

    @property
    def starts(self) -> list[int]:
        """Where each column's features start in `x`."""
        widths = [len(column.feature_names) for column in self.columns]
        return np.cumsum([0, *widths])[:-1].tolist()

    @property
    def numeric(self) -> dict[str, int]:
        """Each numeric column's place in `x`, by its name."""
        places = zip(self.columns, self.starts, strict=True)
        return {column.name: start for column, start in places if column.kind == "numeric"}

    @property
    def x_shape(self) -> tuple[int, ...]:
        """The shape of one example in a dataset's `x`."""
        return (*self.shape[:-1], self.shape[-1] - len(self.flags))

    def with_columns(self, columns: Iterable[Column]) -> Self:
        """The coding of the same columns with more categories, which are not scaled.

        A column that has had no value may have become nominal.
        """
        columns, config, taken = tuple(columns), self.scaler.get_config(), list[int]()
        for old, new, start in zip(self.columns, columns, self.starts, strict=True):
            names = old.feature_names if old.kind == new.kind else ()
            places = dict(zip(names, itertools.count(start), strict=False))
            taken += [places.get(name, -1) for name in new.feature_names]
        for key, unchanged in (("logged", False), ("mean", 0.0), ("scale", 1.0)):
            config[key] = [config[key][at] if at >= 0 else unchanged for at in taken]
        numeric = {column.name for column in columns if column.kind == "numeric"}
        flags = tuple(flag for flag in self.flags if flag[0] in numeric)
        return replace(
            self,
            columns=tuple(replace(column, missing=0) for column in columns),
            shape=(len(taken) + len(flags),),
            scaler=Scaler.from_config(config),
            unknown=tuple(name for name in self.unknown if name in numeric),
            flags=flags,
        )

    def remembering(self, *others: _Read) -> Self:
        """With what other sites showed of their files: a column's codes, and pictures' depths."""
        markers = {marker for other in others for marker in other.missing if "=" in marker}
        depths = set(self.depths).union(*(other.depths for other in others if self.depths))
        missing = tuple(sorted({*self.missing, *markers}))
        return replace(self, missing=missing, depths=tuple(sorted(depths)))

    def scale(self, x: np.ndarray) -> np.ndarray:
        """A dataset's `x` as a network takes it: scaled, and with no missing values."""
        x = np.asarray(x)
        if x.shape[1:] != self.x_shape:
            raise DataError(
                f"An example must have the shape {self.x_shape}. Received: {x.shape[1:]}"
            )
        scaled = np.empty(x.shape, np.float32)
        step = max(_VALUES_AT_ONCE // math.prod(self.shape), 1)
        for start in range(0, len(x), step):
            part = x[start : start + step]
            flat = self.scaler.transform(part.reshape(-1, x.shape[-1]))
            scaled[start : start + step] = flat.reshape(part.shape)
        numeric = self.numeric
        flags = [np.isnan(x[:, numeric[name]]) == if_empty for name, if_empty in self.flags]
        return np.column_stack([scaled, *flags]) if flags else scaled

    def scale_target(self, y: np.ndarray) -> np.ndarray:
        """A dataset's `y` as a network learns it: classes as they are, quantities as a column."""
        if self.class_names:
            return np.asarray(y)
        scaled = (np.asarray(y, float) - self.target_mean) / self.target_scale
        return scaled.astype(np.float32).reshape(-1, 1)

    def unscale_target(self, outputs: np.ndarray) -> np.ndarray:
        """A regression network's outputs in the target's own units, one value a row."""
        return np.asarray(outputs, float).ravel() * self.target_scale + self.target_mean

    def get_config(self) -> dict[str, Any]:
        """The coding in plain values, ready for `json.dumps`."""
        return {
            "format_version": _FORMAT_VERSION,
            "columns": [
                [column.name, None if column.categories is None else list(column.categories)]
                for column in self.columns
            ],
            "shape": list(self.shape),
            "scaler": self.scaler.get_config(),
            "target": self.target,
            "class_names": list(self.class_names),
            "target_mean": self.target_mean,
            "target_scale": self.target_scale,
            "unknown": list(self.unknown),
            "missing": sorted(self.missing),
            "depths": [list(depth) for depth in self.depths],
            "keep_case": self.keep_case,
            "is_screened": self.is_screened,
            "constant": list(self.constant),
            "late": list(self.late),
            "flags": list(map(list, self.flags)),
        } | ({"texts": list(self.texts)} if self.texts else {})

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """The coding that `get_config` described."""
        fields: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in config.items()
        }
        del fields["format_version"]
        if config["format_version"] > _FORMAT_VERSION:
            raise DataError("This coding comes from a later release. Upgrade keras-shift.")
        texts, fields["flags"] = fields.pop("texts", ()), tuple(map(tuple, config.get("flags", ())))
        fields["columns"] = tuple(
            Column(name, None if categories is None else tuple(categories), is_text=name in texts)
            for name, categories in config["columns"]
        )
        fields["depths"] = tuple(map(tuple, fields.get("depths", ())))
        fields["scaler"] = Scaler.from_config(config["scaler"])
        return cls(**fields)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Coding) and self.get_config() == other.get_config()

    def __repr__(self) -> str:
        outputs = f"classes {list(self.class_names)}" if self.class_names else "a quantity"
        return f"<Coding: {self.shape} to {outputs}>"


def _tame_flat_columns(
    scaler: Scaler, x: np.ndarray, columns: tuple[Column, ...]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Puts the empty and the constant columns on a logarithmic scale, and names both kinds.

    Nothing says how large their values will be elsewhere, and a logarithm suits any size.
    """
    empty, constant, at = list[str](), list[str](), 0
    for column in columns:
        values = x[:, at][~np.isnan(x[:, at])] if column.kind == "numeric" else None
        if values is not None and not (values != values[:1]).any():
            value = float(values[0]) if len(values) else 0.0
            scaler.log_[at] = True
            scaler.mean_[at] = math.copysign(math.log1p(abs(value)), value)
            scaler.scale_[at] = 1.0 if value else 2.0
            (constant if len(values) else empty).append(column.name)
        at += len(column.feature_names)
    return tuple(empty), tuple(constant)


def _target_scaling(y: np.ndarray) -> tuple[float, float]:
    """The mean and deviation, except that few or nearly equal values do not set a tiny scale."""
    mean = float(y.mean(dtype=float))
    if not np.ptp(y):
        return mean, max(abs(mean), 1.0)
    return mean, max(float(y.std(dtype=float)), abs(mean) * max(1 / len(y), 0.01))
