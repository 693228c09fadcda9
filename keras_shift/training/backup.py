"""The file from which a killed `fit_fragments` call goes on."""

import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any, cast

import keras
import numpy as np
import tensorflow as tf

from ..compat.strategies import from_chief, is_chief
from ..files import written_atomically
from ..versions import stamped, unstamped
from .rows import ArrayFragment, Fragment


def checksum(fragment: Fragment) -> int | None:
    """A checksum of in-memory rows. A stream has none, since reading it would cost a pass."""
    if not isinstance(fragment, ArrayFragment):
        return None
    total = 0
    for leaf in keras.tree.flatten(fragment.arrays):
        if leaf is not None:
            leaf = leaf.astype(str) if leaf.dtype == object else leaf
            total = zlib.crc32(np.ascontiguousarray(leaf).data, total)
    return total


class Backup:
    """Arrays and a JSON `progress` object. Only the chief touches the disk.

    Args:
        folder: Where the file is kept.
        start: The fragments that the model had seen before the call. It names the file, so that
            successive calls can share a folder.
        job: The settings that a restarted call must repeat.
        strategy: The model's strategy.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        start: int,
        job: dict[str, Any],
        strategy: tf.distribute.Strategy,
    ) -> None:
        self.path = Path(folder) / f"from-fragment-{start}.npz"
        self._job = json.loads(json.dumps(job))
        self._strategy = strategy

    def save(self, arrays: dict[str, np.ndarray], progress: dict[str, Any]) -> None:
        if not is_chief(self._strategy):
            return
        shapes = {name: (array.shape, array.dtype.name) for name, array in arrays.items()}
        header = stamped({"job": self._job, "progress": progress, "arrays": shapes})
        text = json.dumps(header, default=lambda value: np.asarray(value).tolist())
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with written_atomically(self.path) as draft:
            np.savez(draft, np.frombuffer(text.encode(), np.uint8), **cast(Any, arrays))

    def load(self) -> tuple[dict[str, np.ndarray], dict[str, Any]] | None:
        """The chief's arrays and progress, on every worker; None if there is no backup yet."""
        header, arrays = self._read() if is_chief(self._strategy) else ({}, {})
        header = self._header_from_chief(header)
        if not header:
            return None
        if "damage" in header:
            raise self.refusal(f"cannot be read ({header['damage']})")
        header = unstamped(header)
        changed = [name for name, value in self._job.items() if header["job"].get(name) != value]
        if changed:
            raise self.refusal(f"was made with other settings ({', '.join(changed)})")
        layout = header["arrays"]
        values = [arrays[name] if arrays else np.zeros(*layout[name]) for name in layout]
        values = from_chief(self._strategy, values)
        return dict(zip(layout, values, strict=True)), header["progress"]

    def refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"The backup {self.path} {reason}. Delete it to start again, or pass another "
            "`backup_dir`."
        )

    def _read(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        if not self.path.exists():
            return {}, {}
        try:
            with np.load(self.path) as stored:
                header = json.loads(stored["arr_0"].tobytes())
                return header, {name: stored[name] for name in header.get("arrays", ())}
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            return {"damage": str(error)}, {}  # every worker must raise, not the chief alone

    def _header_from_chief(self, header: dict[str, Any]) -> dict[str, Any]:
        text = np.frombuffer(json.dumps(header).encode(), np.uint8)
        (size,) = from_chief(self._strategy, [np.int64(len(text))])
        (text,) = from_chief(self._strategy, [np.resize(text, int(size))])
        return json.loads(text.tobytes())
