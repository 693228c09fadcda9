"""StrokeRehab (Kaku et al. 2022): wearable sensors on stroke patients, labelled with movements."""

import io
import os
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ....text import counted, listing, quote
from ...errors import DataError, DataWarning
from ...tables.formats.contents import as_text
from .recordings import UNLABELLED, Recordings, Trial, join

if TYPE_CHECKING:
    import pandas as pd

_PRIMITIVES = {
    "idle": "idle|rest(?!a)",
    "reach": "reach",
    "reposition": "reposition|retract",
    "stabilize": "stabili[sz]",
    "transport": "transport",
}
_PRIMITIVE = re.compile("|".join(f"({words})" for words in _PRIMITIVES.values()), re.IGNORECASE)
_MARKERS = re.compile(r"markers?|markernames?")
_NOT_A_CHANNEL = re.compile(r"times?|markers?|markernames?|class|unnamed\d+")
_ORIENTATION = re.compile("course|pitch|roll|yaw|orient")
_JOINT_ANGLES, _ORIENTATION_ANGLES, _ALL_CHANNELS = 22, 27, 103


def read_strokerehab(folder: str | os.PathLike[str], *, orientation: bool = False) -> Recordings:
    """Reads StrokeRehab's sensor files: one CSV a trial, at 100 Hz, with five movement primitives.

    The subject is the file name up to its first underscore. The label is the primitive named in
    the `class` column, or else in the latest entry of `markernames`; other steps are unlabelled.
    The channels are the columns before `markers`, so that no coded label is among them.
    Gaps in a channel are interpolated, with a warning.

    Args:
        folder: Holds the CSV files, at any depth.
        orientation: Keep the 27 orientation angles, for 103 channels. Without them there are 76: 22
            joint angles, 27 accelerations and 27 rotation components. `times` is never a channel.

    Example:
        >>> import keras_shift as ks
        >>> recordings = ks.data.read_strokerehab("StrokeRehab")  # doctest: +SKIP
    """
    root = Path(folder).expanduser()
    files = sorted(
        file for file in root.rglob("*.[cC][sS][vV]") if file.is_file() and file.name[0] != "."
    )
    if not files:
        raise DataError(
            f"{root} has no CSV file. Register at https://simtk.org/projects/primseq, download "
            "StrokeRehab's IMU data, and unpack it into that folder."
        )

    trials: list[Trial] = []
    channels: list[str] = []
    for file in files:
        table = _read_table(file)
        label = _labels(table, file)
        found = _channels(list(table.columns), orientation)
        channels = channels or found
        if differing := sorted(set(found) ^ set(channels)):
            raise DataError(
                f"{file} and {files[0]} differ in the columns {listing(differing)}. Every trial "
                "needs the same channels; move other files out of the folder."
            )
        trials.append(Trial(file.stem.split("_")[0].strip(), _signal(table[channels], file), label))
    if all((trial.label == UNLABELLED).all() for trial in trials):
        raise DataError(
            f"No step in {root} has a label. `class` or `markernames` must name the primitives: "
            f"{listing(_PRIMITIVES)}."
        )
    return join(
        trials,
        class_names=tuple(_PRIMITIVES),
        channel_names=tuple(channels),
        sample_rate_hz=100,
        name="strokerehab",
    )


def _read_table(file: Path) -> "pd.DataFrame":
    """The file, with its headers reduced to lower-case letters and digits."""
    import pandas as pd

    try:
        text = io.StringIO(as_text(file.read_bytes()))
        table = pd.read_csv(text, index_col=False, low_memory=False)
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot read {file} as CSV: {str(error).strip()}") from None
    table.columns = [re.sub(r"[^a-z0-9]", "", name.lower()) for name in table.columns]
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()]
        raise DataError(f"{file} has several columns called {listing(twice)}. Rename them.")
    if table.empty:
        raise DataError(f"{file} has no rows. Move it out of the folder.")
    return table


def _channels(columns: list[str], orientation: bool) -> list[str]:
    # The authors' processed files go on after the markers, with the label in one-hot columns.
    ends = [at for at, name in enumerate(columns) if _MARKERS.fullmatch(name)]
    if ends and not all(map(_NOT_A_CHANNEL.fullmatch, columns[: ends[0]])):
        columns = columns[: ends[0]]
    columns = [name for name in columns if name not in _PRIMITIVES]
    channels = [name for name in columns if not _NOT_A_CHANNEL.fullmatch(name)]
    if orientation:
        return channels
    angles = [name for name in channels if _ORIENTATION.search(name)]
    if len(channels) == _ALL_CHANNELS and len(angles) != _ORIENTATION_ANGLES:
        angles = channels[_JOINT_ANGLES : _JOINT_ANGLES + _ORIENTATION_ANGLES]
    return [name for name in channels if name not in angles]


def _labels(table: "pd.DataFrame", file: Path) -> np.ndarray:
    column = next((name for name in ("class", "markernames") if name in table), None)
    if column is None:
        raise DataError(
            f"{file} has neither a `class` nor a `markernames` column, so it is no StrokeRehab "
            "trial. Move it out of the folder."
        )
    texts = table[column].astype("string").str.strip().replace("", None)
    codes, names = (texts.ffill() if column == "markernames" else texts).factorize()
    matches = [_PRIMITIVE.search(name) for name in names]
    labels = [match.lastindex - 1 if match and match.lastindex else UNLABELLED for match in matches]
    return np.array([*labels, UNLABELLED], np.int32)[codes]  # an empty cell's code is -1


def _signal(table: "pd.DataFrame", file: Path) -> np.ndarray:
    import pandas as pd

    numbers = table.apply(pd.to_numeric, errors="coerce")
    for name in table.select_dtypes(exclude="number"):
        texts = table[name][numbers[name].isna()].dropna().astype(str).str.strip()
        if (texts := texts[texts != ""]).size:
            raise DataError(
                f"{file}, line {texts.index[0] + 2}: {quote(name)} is {quote(texts.iloc[0])}, "
                "which is no number."
            )
    numbers = numbers.where(np.isfinite(numbers))
    if empty := list(numbers.columns[numbers.isna().all()]):
        raise DataError(f"{file} has no values for {listing(empty)}. Move it out of the folder.")
    if gaps := int(numbers.isna().to_numpy().sum()):
        message = f"{file}: interpolated {counted(gaps, 'missing value')}."
        warnings.warn(message, DataWarning, stacklevel=3)
        numbers = numbers.interpolate(limit_direction="both")
    return numbers.to_numpy(np.float32)
