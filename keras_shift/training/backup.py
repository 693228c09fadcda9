"""The folder from which a killed `fit_fragments` call goes on."""

import contextlib
import os
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

import filelock
import numpy as np
import tensorflow as tf

from ..aliases import State
from ..compat.workers import from_chief, is_chief, json_from_all
from ..files import written_atomically
from ..states import decoded, encoded
from ..versions import stamped

_NAME = "from-fragment-{}.npz"
_DAMAGE = OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile


class BackupFolder:
    """One file for each call, with a JSON header and a state. Only the chief touches the disk.

    A file is known by its `start`: the fragments that the model had seen before the call. So
    successive calls can share a folder.
    """

    def __init__(self, folder: str | os.PathLike[str], strategy: tf.distribute.Strategy) -> None:
        self._folder, self._strategy = Path(folder), strategy

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Have the folder to this job alone, and clear away what killed writes left in it."""
        lock = filelock.FileLock(self._folder / "in-use.lock", timeout=0)

        def claim() -> str | None:
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                lock.acquire()  # the system releases it if this process is killed
                for draft in self._folder.glob(f".*.{_NAME.format('*')}"):
                    draft.unlink()
            except filelock.Timeout:
                return "busy"
            except OSError as error:
                return error.strerror or str(error)
            return None

        problem = self._on_chief(claim)
        if problem == "busy":
            raise ValueError(
                f"Another running job is using the backup folder {self._folder}. Wait for it to "
                "end, or give each job a `backup_dir` of its own."
            )
        if problem:
            raise OSError(
                f"Cannot write to the backup folder {self._folder} ({problem}). Pass a "
                "`backup_dir` that can be created and written to."
            )
        try:
            yield
        finally:
            lock.release()

    def headers(self) -> dict[int, dict[str, Any]]:
        """Each file's header by its start. That of an unreadable file has only `damage`."""

        def read(path: Path) -> dict[str, Any]:
            try:
                with np.load(path) as stored:
                    return decoded(stored["arr_0"])
            except _DAMAGE as error:
                return {"damage": str(error)}

        def read_all() -> dict[str, Any]:
            paths = {
                path.stem.rpartition("-")[2]: path for path in self._folder.glob(_NAME.format("*"))
            }
            return {start: read(path) for start, path in paths.items() if start.isdigit()}

        return {int(start): header for start, header in self._on_chief(read_all).items()}

    def load(self, start: int, header: dict[str, Any]) -> State:
        """The chief's state, on every worker."""
        state = {name: np.zeros(*layout) for name, layout in header["arrays"].items()}

        def read() -> str | None:
            try:
                with np.load(self._path(start)) as stored:
                    state.update({name: stored[name] for name in state})
            except _DAMAGE as error:
                return str(error)
            return None

        if damage := self._on_chief(read):
            raise self.refusal(start, f"cannot be read ({damage})")
        return dict(zip(state, from_chief(self._strategy, list(state.values())), strict=True))

    def save(self, start: int, header: dict[str, Any], state: State) -> None:
        if is_chief(self._strategy):
            layout = {name: (array.shape, array.dtype.name) for name, array in state.items()}
            with written_atomically(self._path(start)) as draft:
                np.savez(draft, encoded(stamped(header | {"arrays": layout})), **cast(Any, state))

    def refusal(self, start: int, reason: str) -> ValueError:
        return ValueError(
            f"The backup {self._path(start)} {reason}. Delete it to start again, or pass another "
            "`backup_dir`."
        )

    def _path(self, start: int) -> Path:
        return self._folder / _NAME.format(start)

    def _on_chief(self, work: Callable[[], Any]) -> Any:
        """Every worker gets the result, so that they all raise or none does."""
        return json_from_all(self._strategy, work() if is_chief(self._strategy) else None)[0]
