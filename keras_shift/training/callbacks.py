"""Making Keras's callbacks, which expect one `fit`, serve one fragment after another."""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import tensorflow as tf
from keras.callbacks import Callback, CSVLogger, EarlyStopping, ModelCheckpoint, ReduceLROnPlateau

from ..aliases import Logs, State

_first_bests: weakref.WeakKeyDictionary[Callback, Any] = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def for_one_fragment(callbacks: Sequence[Callback], is_first: bool) -> Iterator[None]:
    """Logs go on where they stopped, and scores are not compared with another fragment's."""
    for callback in callbacks:
        if isinstance(callback, EarlyStopping | ModelCheckpoint | ReduceLROnPlateau):
            callback.best = _first_bests.setdefault(callback, callback.best)
    loggers = [each for each in callbacks if isinstance(each, CSVLogger) and not each.append]
    for logger in loggers:
        logger.append = not is_first or logger.csv_file is not None
    try:
        yield
    finally:
        for logger in loggers:
            logger.append, logger.append_header = False, True


class Checkpoint(Callback):
    """Follows a `ModelCheckpoint`, so that the last file that it wrote can be written again.

    Attributes:
        best_state: With `save_best_only`, the state in that file, unless it is the last epoch's.
    """

    def __init__(self, original: ModelCheckpoint, state: Callable[[], State]) -> None:
        super().__init__()
        self._original, self._state = original, state
        self._path: str | None = None
        self.best_state: State | None = None

    @classmethod
    def following(cls, callbacks: Sequence[Callback], state: Callable[[], State]) -> list[Self]:
        return [cls(each, state) for each in callbacks if isinstance(each, ModelCheckpoint)]

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._best = self._original.best

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        original, logs = self._original, logs or {}
        # Keras saves every epoch if it cannot find the score.
        chooses = original.save_best_only and original.monitor in logs
        if chooses and original.best == self._best:
            return
        names = {"epoch": epoch + 1, "batch": self.params["steps"] or 0}
        self._path = original.filepath.format(**names | logs)
        is_last = epoch + 1 == self.params["epochs"]
        self.best_state = self._state() if chooses and not is_last else None

    def write(self) -> None:
        if self._path is not None:
            tf.io.gfile.makedirs(self._path.rpartition("/")[0] or ".")
            save = self.model.save_weights if self._original.save_weights_only else self.model.save
            save(self._path)
