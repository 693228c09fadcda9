"""Trained weights on disk, so that runs and suites which need the same model train it once."""

import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from keras_shift.cli.hardware import Hardware
from keras_shift.cli.records import digest, plain
from keras_shift.files import written_atomically

Notes = dict[str, Any]


class ModelCache:
    """A folder of `.npz` files, each named after all that decided its weights. Delete at will."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def trained(
        self, network: Any, key: dict[str, Any], train: Callable[[], Notes], hardware: Hardware
    ) -> Notes:
        """Give `network` its trained weights, from the cache or else by calling `train`.

        Args:
            network: A built Keras model.
            key: All that decides the weights, the data's checksum and the seed included.
            train: Trains `network` in place, and returns what else to keep, such as its curve.
            hardware: Workers train together, so they all train unless all have the weights.

        Returns:
            What `train` returned, in JSON's types.
        """
        path = self.folder / f"{digest(key)}.npz"
        stored = _read(path, network)
        if hardware.all_agree(stored is not None) and stored is not None:
            network.set_weights(stored[0])
            return stored[1]
        notes = plain(train())
        self.folder.mkdir(parents=True, exist_ok=True)
        with written_atomically(path) as draft:
            np.savez(draft, *network.get_weights(), notes=json.dumps(notes))
        return notes


def _read(path: Path, network: Any) -> tuple[list[np.ndarray], Notes] | None:
    """The stored weights and notes, unless the file is absent, damaged or of another shape."""
    try:
        with np.load(path, allow_pickle=False) as file:
            weights = [file[f"arr_{number}"] for number in range(len(file) - 1)]
            notes = json.loads(file["notes"].item())
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None
    fits = [w.shape for w in weights] == [tuple(w.shape) for w in network.weights]
    return (weights, notes) if fits else None
