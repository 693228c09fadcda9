"""The course of one `fit_fragments` call: each fragment is learned whole, or not at all."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sized
from dataclasses import replace
from typing import Any

from keras.callbacks import History

from ..arguments import check_count
from .backup import BackupFolder
from .data_checksums import data_checksum, is_same_data, passing_mark
from .fit_data import FitData, StreamData, is_stream, unpack_data
from .identity import settings_identity
from .learner import Learner, fingerprint, learn, undone_on
from .progress import Bookmark, Progress, kept_of
from .resuming import Backup
from .rounds import Rounds
from .settings import FitSettings
from .strength_search import StrengthSearch


class FragmentSequence:
    """Takes `learner` through fragments, in one round or several.

    Args:
        learner: The model.
        settings: How each fragment is trained on.
        rounds: How often to go through the fragments.
        bookmark: The model's own. It is set if the call is broken off, and read by the next.
        search: Chooses the strength in the first round.
    """

    def __init__(
        self,
        learner: Learner,
        settings: FitSettings,
        rounds: int,
        bookmark: Bookmark,
        search: StrengthSearch | None = None,
    ) -> None:
        self._plain, self._settings, self._search = learner, settings, search
        self._rounds = Rounds(learner, check_count("rounds", rounds))
        self._learner = self._rounds.learner
        self._bookmark = bookmark
        self._progress = Progress()
        self._folder: BackupFolder | None = None
        self._backup: Backup | None = None

    def run(self, fragments: Iterable[Any], folder: str | os.PathLike[str] | None) -> list[History]:
        if is_stream(fragments) and not isinstance(fragments, Iterator):
            raise ValueError("`fragments` is one dataset. For a single fragment, pass `[dataset]`.")
        if self._rounds.count > 1 and isinstance(fragments, Iterator):
            raise ValueError(
                f"rounds={self._rounds.count} reads the fragments again, but an iterator can be "
                "read only once. Pass a list, or an object whose `__iter__` starts afresh."
            )
        if folder is not None:
            self._folder = BackupFolder(folder, self._learner.model.distribute_strategy)
        with self._folder.claimed() if self._folder else self._marking_a_break():
            histories: list[History] = []
            for round_ in range(self._rounds.count):
                self._run_round(fragments, round_, histories)
            if self._backup is not None:
                if len(histories) < len(self._progress.finished):
                    raise self._backup.refusal("holds more fragments than were passed")
                if not self._progress.is_complete:
                    self._progress.is_complete = True
                    self._backup.save(self._progress, self._learner.state())
        for history in histories:
            history.set_model(self._learner.model)
        return histories

    def _run_round(self, fragments: Iterable[Any], round_: int, histories: list[History]) -> None:
        total = f"/{len(fragments)}" if isinstance(fragments, Sized) else ""
        number = 0  # `enumerate` would hold each fragment while the next is made
        for item in fragments:
            number += 1
            title = f"Fragment {number}{total}"
            title += f", round {round_ + 1}/{self._rounds.count}" * (self._rounds.count > 1)
            try:
                fragment = self._accept(item)
                if not histories:
                    self._find_progress(fragment)
                if self._skips(len(histories), fragment):
                    self._settings.say(f"{title}: learned before the break")
                    histories.append(self._progress.history(len(histories)))
                else:
                    rows = "" if fragment.rows is None else f": {fragment.rows:,} rows"
                    self._settings.say(title + rows)
                    histories.append(self._learn(fragment, round_, begins_round=number == 1))
            except (ValueError, KeyboardInterrupt) as error:
                error.add_note(f"{title} was not learned. The model is as it was before it.")
                raise
            del item, fragment
        if number == 0:
            raise ValueError("`fragments` is empty. Pass at least one fragment.")
        if len(histories) >= len(self._progress.finished):
            self._rounds.end()

    def _accept(self, item: Any) -> FitData:
        fragment = unpack_data(item, self._settings.class_weight)
        if isinstance(item, Iterator):
            raise ValueError(
                "A fragment is read several times, but a generator can be read only once. Pass "
                "arrays, a `tf.data.Dataset` or a `PyDataset`."
            )
        if isinstance(fragment, StreamData):
            fragment.is_read_in_steps = "steps_per_epoch" in self._settings.others
        self._learner.accept(fragment)
        return fragment

    def _learn(self, fragment: FitData, round_: int, begins_round: bool) -> History:
        learner, progress = self._learner, self._progress
        training, settings = self._settings.hold_out(fragment)
        settings = replace(settings, is_first=not progress.finished)
        with undone_on(BaseException, learner.state, learner.restore):
            if begins_round:
                self._rounds.begin(round_)
            if self._search is not None and round_ == 0:
                history = self._search.learn(self._plain, training, settings)
            else:
                history = learn(learner, training, settings)
            if self._backup is None and isinstance(fragment, StreamData):
                checksum: Any = passing_mark(fragment)  # a checksum costs two more readings
            else:
                checksum = data_checksum(fragment)
            entry = {"checksum": checksum, "history": kept_of(history)}
            progress = replace(progress, finished=[*progress.finished, entry], is_complete=False)
            if self._backup is not None:
                state = learner.state()
                entry["fingerprint"] = fingerprint(state)
                self._backup.save(progress, state)
            self._progress = progress
        return history

    # Going on after a break

    def _find_progress(self, first: FitData) -> None:
        if self._settings.validation is not None:
            self._learner.accept(self._settings.validation)
        if self._folder is not None:
            job = self._learner.identity() | settings_identity(self._settings)
            job |= {"rounds": self._rounds.count} | (
                self._search.identity() if self._search else {}
            )
            self._backup = Backup(self._folder, self._learner, job, self._settings, first)
            self._progress = self._backup.progress or self._progress
        elif self._bookmark.place is not None and self._bookmark.place == self._place():
            self._progress, self._rounds.held = self._bookmark.progress, self._bookmark.held
        self._bookmark.set(None, Progress(), {})

    def _skips(self, position: int, fragment: FitData) -> bool:
        """Whether the fragment was learned before. After a backup's last, take on its state."""
        finished = self._progress.finished
        if position >= len(finished):
            return False
        if not is_same_data(fragment, finished[position]["checksum"]):
            if self._backup is not None:
                raise self._backup.refusal("was made from other data")
            self._progress = replace(self._progress, finished=finished[:position])
            return False
        if self._backup is not None and position + 1 == len(finished):
            self._learner.restore(self._backup.load())
        return True

    @contextlib.contextmanager
    def _marking_a_break(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            if self._progress.finished:
                self._bookmark.set(self._place(), self._progress, self._rounds.held)
            raise

    def _place(self) -> Any:
        return fingerprint(self._learner.state()), self._rounds.count
