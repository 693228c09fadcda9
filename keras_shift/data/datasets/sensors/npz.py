"""Recordings in one .npz file."""

import os
from pathlib import Path

from ....text import listing
from ...errors import DataError
from ...tables.formats.npz import read_arrays, strings
from .recordings import Recordings

_REQUIRED = ("signal", "label", "subject", "recording")


def read_recordings(path: str | os.PathLike[str]) -> Recordings:
    """Reads recordings that lie end to end in an .npz file.

    Args:
        path: A file with `signal` (steps, channels) and, for each step, `label` (-1 where there is
            none), `subject` and `recording`. It may also hold `class_names`, `channel_names` and
            `sample_rate_hz`.

    Example:
        >>> import keras_shift as ks
        >>> import numpy as np
        >>> import tempfile
        >>> signal, ids = np.ones((600, 6)), np.repeat([0, 1], 300)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     np.savez(f"{folder}/gait", signal=signal, label=ids, subject=ids, recording=ids)
        ...     ks.data.read_recordings(f"{folder}/gait.npz")
        <Recordings 'gait': 2 recordings of 2 subjects, signal (600, 6), 2 classes>
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise DataError(f"There is no file {path}. Pass the path of an .npz file of recordings.")
    arrays = read_arrays(path)
    if absent := [name for name in _REQUIRED if name not in arrays]:
        raise DataError(
            f"{path} lacks {listing(absent)}; it has {listing(arrays)}. Recordings need 'signal' "
            "(steps, channels), and 'label', 'subject' and 'recording' with one value a step."
        )
    names = {
        key: tuple(strings(arrays[key]))
        for key in ("class_names", "channel_names")
        if key in arrays
    }
    rate = arrays.get("sample_rate_hz")
    if rate is not None and (rate.size != 1 or rate.dtype.kind not in "uif"):
        raise DataError(f"{path}: `sample_rate_hz` must be one number.")
    try:
        return Recordings(
            *(arrays[name] for name in _REQUIRED),
            class_names=names.get("class_names", ()),
            channel_names=names.get("channel_names", ()),
            sample_rate_hz=None if rate is None else float(rate.item()),
            name=path.stem,
        )
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
