"""Finding a dataset by its name or path."""

import os
import re
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from .coding import assemble
from .dataset import Dataset
from .errors import DataError, DataWarning, printable, quote, suggestion
from .formats import read_table
from .images import IMAGE_NAMES, is_image_name, load_images
from .options import Options

_EXTENSION = re.compile(r"(?<=.)(\.\w{1,7})?(\.gz)?$", re.IGNORECASE)
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def load(
    source: str | os.PathLike[str],
    target: str | None = None,
    by: str | None = None,
    *,
    task: str | None = None,
    drop: str | Iterable[str] | None = None,
    nominal: str | Iterable[str] | None = None,
    missing: str | float | Iterable[str | float] | None = None,
    keep_case: bool = False,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: int | None = None,
    date_order: str | None = None,
    sheet: str | None = None,
    data_dir: str | os.PathLike[str] | None = None,
) -> Dataset:
    """Loads an embedded KEEL set, an image dataset, or a file.

    Files are delimited text, KEEL or ARFF (any of them gzipped), `.xlsx`, Parquet or `.npz`.
    Most need no option beyond `target` and `by`: where a file is ambiguous, the error names the
    option that settles it. Whatever is left out or guessed is in the result's `notes`, and is
    also warned of as a `DataWarning`.

    Args:
        source: One of `keel_names()`, the name of an image dataset, or a path.
        target: The column to predict. By default, the one that the file declares, or one named
            target, class or label, or the last.
        by: A column whose values are the groups, and which is then no feature. Groups are in
            order of first appearance, and dates in time order.
        task: `"classification"` or `"regression"`. By default, the target's values decide.
        drop: Columns to leave out.
        nominal: Columns to one-hot code though they look like numbers, dates or identifiers.
        missing: Values that mean "no value", beside an empty cell, `?`, `NA` and the like.
        keep_case: Whether labels that differ only in letter case are different labels.
        delimiter: The character between fields, or `"tab"` or `"space"`.
        decimal: `"."` or `","`, for columns that hold only the likes of `1,234`.
        encoding: The text's encoding, if it is not UTF-8, UTF-16 or Windows-1252.
        header: The line of the column names, counted from 1, or 0 if there is none.
        date_order: `"dmy"`, `"mdy"` or `"ymd"`, for dates in `by` such as `01/02/2024`.
        sheet: The name of a workbook's sheet.
        data_dir: The folder of the image datasets.

    Raises:
        DataError: If the data is absent, broken, ambiguous or too large.

    Example:
        >>> load("pima")
        <Dataset 'pima': x (768, 8), classification, 2 classes>
    """
    if not isinstance(source, str | os.PathLike):
        raise DataError(f"source must be a name or a path. Received a {type(source).__name__}.")
    options = Options(
        target=None if target is None else str(target),
        by=None if by is None else str(by),
        task=task,
        drop=_several(drop),
        nominal=_several(nominal),
        missing=_several(missing),
        keep_case=keep_case,
        delimiter=_DELIMITER_NAMES.get(delimiter or "", delimiter),
        decimal=decimal,
        encoding=encoding,
        header=header,
        date_order=date_order,
        sheet=None if sheet is None else str(sheet),
    )
    path = Path(source)
    try:
        path = path.expanduser()
        is_file, is_folder, exists = path.is_file(), path.is_dir(), path.exists()
    except (OSError, RuntimeError) as error:
        raise DataError(f"{quote(path)} cannot be opened: {error}") from None
    name = source.strip().lower() if isinstance(source, str) and not is_file else ""
    if is_image_name(name):
        if target is not None or by is not None:
            raise DataError(f"{name} holds images, so it has no columns for --target or --by.")
        return load_images(name, data_dir=data_dir)
    if name in keel_names():
        path = _keel_folder() / f"{name}.dat.gz"
    elif is_folder:
        raise DataError(f"{path} is a folder. Name a file in it.")
    elif not exists:
        raise _not_found(path, [*keel_names(), *IMAGE_NAMES])

    dataset = assemble(_EXTENSION.sub("", path.name, 1), read_table(path, options), options)
    dataset = replace(dataset, notes=tuple(map(printable, dataset.notes)))
    for note in dataset.notes:
        warnings.warn(f"{printable(path.name)}: {note}", DataWarning, stacklevel=2)
    return dataset


def keel_names() -> tuple[str, ...]:
    """The names of the embedded KEEL sets, each a binary classification task.

    Example:
        >>> keel_names()[:2]
        ('appendicitis', 'australian')
    """
    files = _keel_folder().glob("*.dat.gz")
    return tuple(sorted(file.name.removesuffix(".dat.gz") for file in files))


def _keel_folder() -> Path:
    """Inside the package once it is installed, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    installed = package / "keel_data"
    return installed if installed.is_dir() else package.parent / "keel_data"


def _several(values: str | float | Iterable[str | float] | None) -> tuple[str, ...]:
    if values is None:
        return ()
    values = [values] if isinstance(values, str) or not isinstance(values, Iterable) else values
    return tuple(str(value).strip() for value in values)


def _not_found(path: Path, names: list[str]) -> DataError:
    try:
        neighbours = [other.name for other in path.parent.iterdir() if other.is_file()]
    except (OSError, ValueError):
        neighbours = []
    if path.suffix or len(path.parts) > 1:
        return DataError(f"There is no file {path}.{suggestion(path.name, neighbours)}")
    hint = suggestion(path.name, [*names, *neighbours]) or f" The datasets are {', '.join(names)}."
    return DataError(f"There is no dataset or file named {quote(path)}.{hint}")
