"""The `.npz` files in which references and streams are saved."""

import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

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
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = {name: np.asarray(archive[name]) for name in archive.files}
    except (EOFError, ValueError, zipfile.BadZipFile) as error:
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
