"""The `.npz` files in which references and streams are saved."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from ...data import DataError
from ...data.tables.formats.npz import read_arrays
from ...files import written_atomically

FORMAT_VERSION = 1


def write(path: str | os.PathLike, kind: str, arrays: dict[str, Any]) -> None:
    """Save `arrays` by name, whole or not at all."""
    with written_atomically(Path(path)) as draft, draft.open("wb") as file:
        np.savez(file, allow_pickle=False, kind=kind, format_version=FORMAT_VERSION, **arrays)


def read(path: str | os.PathLike, kind: str) -> dict[str, Any]:
    """What `write` saved as this `kind`, with single values as Python's own."""
    refusal = f"'{path}' is not a file written by `{kind}.save`, or it is damaged."
    try:
        arrays = read_arrays(Path(path).resolve(strict=True))
    except DataError as error:
        raise ValueError(refusal) from error
    values = {name: array if array.ndim else array.item() for name, array in arrays.items()}
    if str(values.get("kind")) != kind:
        raise ValueError(refusal)
    if values["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"'{path}' has format version {values['format_version']}, but this release reads up to "
            f"version {FORMAT_VERSION}. Upgrade keras-shift to load it."
        )
    return values
