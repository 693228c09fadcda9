"""NumPy archives."""

import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError

import numpy as np
import pyarrow as pa

from ....text import listing, quote
from ...errors import DataError
from .. import limits
from ..options import Options
from ..table import Cells, Table, fold, tidy
from .contents import as_text, open_zip, read_bytes

_INPUTS = ("x", "x_train", "train_x", "data", "features", "images", "train_images", "arr_0")
_LABELS = ("y", "y_train", "train_y", "target", "labels", "label", "train_labels", "arr_1")
_TEST_INPUTS = ("x_test", "test_x", "test_images")
_TEST_LABELS = ("y_test", "test_y", "test_labels")
_DAMAGE = (ValueError, EOFError, OSError, MemoryError, RuntimeError, OverflowError, TokenError)

Arrays = dict[str, np.ndarray]


def read_arrays(path: str | Path) -> Arrays:
    """Every array of an `.npz` file, within the limits and without unpickling."""
    return _unpack(str(path), read_bytes(Path(path)))


def read(source: str, data: bytes, options: Options) -> Table:
    """Reads inputs and, where the file has them, labels, groups, names and a test set."""
    arrays = _unpack(source, data)
    x_key, test_key = _key(arrays, _INPUTS), _key(arrays, _TEST_INPUTS)
    if x_key is None:
        raise DataError(
            f"{source} has no array 'x'. Save it with numpy.savez(path, x=x, y=y). "
            f"It holds {listing(arrays) or 'nothing'}."
        )
    x = arrays[x_key]
    if x.dtype.kind not in "biuf" or not x.size or not x.ndim:
        raise DataError(f"{source}: {quote(x_key)} must hold numbers, not {x.shape} of {x.dtype}.")
    rows = len(x)
    table = Table(
        source,
        [],
        lambda row: (
            f"{source}, row {row + 1}" if row < rows else f"{source}, test row {row - rows + 1}"
        ),
        outputs=[],
        own=rows,
    )
    if test_key:
        x = _joined(source, arrays, x_key, test_key)
    limits.check(source, x.size, limits.VALUES, "values")

    y_key = _key(arrays, [options.target or "", *_LABELS])
    if y_key:
        _check_length(source, arrays, y_key, rows)
        y = arrays[y_key]
        if test_key:
            y_test_key = _key(arrays, [f"{y_key}_test", *_TEST_LABELS])
            if y_test_key is None:
                raise DataError(f"{source} has {quote(test_key)} but no 'y_test'.")
            _check_length(source, arrays, y_test_key, len(x) - rows)
            y = _joined(source, arrays, y_key, y_test_key)
        labels = _labels(source, y_key, y, _names(arrays, "class_names"))
        if labels.stored is not None and y.dtype.kind in "iu" and x.ndim > 2:
            labels = replace(labels, declared=tuple(map(str, np.unique(y))))
        table.columns.append(labels)
        table.outputs = [y_key]
    if group_key := _key(arrays, [options.by or "groups"]):
        _check_length(source, arrays, group_key, rows)
        # Test rows have no group; repeating the others only makes the column long enough.
        groups = np.resize(arrays[group_key], (len(x), *arrays[group_key].shape[1:]))
        table.columns.append(_labels(source, group_key, groups, ()))
        table.groups = group_key

    if x.ndim > 2:
        table.block = _block(source, x, table.notes)
        return table
    x = x.reshape(len(x), -1)
    limits.check(source, x.shape[1], limits.COLUMNS, "columns")
    names = _names(arrays, "feature_names") or [f"column{j + 1}" for j in range(x.shape[1])]
    if len(names) != x.shape[1]:
        raise DataError(f"{source} has {len(names)} feature_names for {x.shape[1]} columns.")
    x = x.view(np.uint8) if x.dtype == bool else x
    table.columns[:0] = [
        Cells(name, stored=column, declared="number")
        for name, column in zip(names, np.ascontiguousarray(x.T), strict=True)
    ]
    return table


def _unpack(source: str, data: bytes) -> Arrays:
    archive, arrays = open_zip(source, data), {}
    for member in archive.namelist():
        key = member.removesuffix(".npy")
        try:
            with archive.open(member) as file:
                arrays[key] = np.lib.format.read_array(file, allow_pickle=False)
        except (*_DAMAGE, zipfile.BadZipFile, zlib.error) as error:
            cause = f"is damaged: {error}"
            if "allow_pickle" in str(error):
                cause = "holds pickled objects, which can run code. Save it as numbers or strings."
            raise DataError(f"{source}: the array {quote(key)} {cause}") from None
    return arrays


def _key(arrays: Arrays, names: Iterable[str]) -> str | None:
    keys = {fold(key): key for key in arrays}
    return next((keys[fold(name)] for name in names if fold(name) in keys), None)


def _names(arrays: Arrays, key: str) -> tuple[str, ...]:
    return tuple(map(tidy, strings(arrays[key]))) if key in arrays else ()


def strings(values: np.ndarray) -> list[str]:
    """An array's values as text. Arrays from HDF5 or Python 2 hold bytes."""
    if values.dtype.kind != "S":
        return values.ravel().astype(str).tolist()
    distinct, positions = np.unique(values, return_inverse=True)
    texts = [as_text(bytes(value)) for value in distinct]
    return [texts[position] for position in positions.ravel()]


def _check_length(source: str, arrays: Arrays, key: str, rows: int) -> None:
    if arrays[key].shape[:1] != (rows,):
        raise DataError(
            f"{source}: {quote(key)} has the shape {arrays[key].shape}, and its inputs have "
            f"{rows:,} rows. It needs one value for each."
        )


def _joined(source: str, arrays: Arrays, key: str, test_key: str) -> np.ndarray:
    own, test = arrays[key], arrays[test_key]
    kinds = {part.dtype.kind in "biuf" for part in (own, test)}
    scaled_apart = own.ndim > 2 and (own.dtype == np.uint8) != (test.dtype == np.uint8)
    if own.shape[1:] != test.shape[1:] or not test.ndim or len(kinds) > 1 or scaled_apart:
        raise DataError(
            f"{source}: {quote(test_key)} is {test.shape} of {test.dtype}, which does not match "
            f"{quote(key)}, {own.shape} of {own.dtype}."
        )
    return np.concatenate([own, test])


def _labels(source: str, key: str, values: np.ndarray, names: tuple[str, ...]) -> Cells:
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    elif values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all():
        names = names or tuple(map(str, range(values.shape[1])))
        values = values.argmax(axis=1)
    if values.ndim != 1 or values.dtype.kind in "Vc":
        raise DataError(
            f"{source}: {quote(key)} must hold one label a row, or one-hot rows, "
            f"not {values.shape} of {values.dtype}."
        )
    if values.dtype.kind not in "iuf":
        return Cells(key, text=pa.array(strings(values), pa.large_string()))
    if not names:
        return Cells(key, stored=values)
    if not np.isin(values, range(len(names))).all():
        raise DataError(f"{source}: {quote(key)} must count its {len(names)} class_names from 0.")
    return Cells(key, pa.array(names, pa.large_string()).take(values.astype(int)), declared=names)


def _block(source: str, x: np.ndarray, notes: list[str]) -> np.ndarray:
    """Images as (rows, height, width, channels), bytes scaled to [0, 1]; sequences as they are."""
    if x.ndim == 3 and (x.dtype == np.uint8 or x.shape[1] == x.shape[2]):
        x = x[..., None]
    elif x.ndim == 4 and x.shape[1] in (1, 3) and x.shape[3] > 4:
        x = x.transpose(0, 2, 3, 1)
        notes.append("The images had their channels first, and now have them last.")
    with np.errstate(over="ignore"):
        block = np.ascontiguousarray(x, np.float32)
    if x.dtype == np.uint8:
        block /= 255
    elif (bad := ~np.isfinite(block).reshape(len(x), -1).all(axis=1)).any():
        raise DataError(f"{source}, row {bad.argmax() + 1}: the inputs hold NaN or infinity.")
    return block
