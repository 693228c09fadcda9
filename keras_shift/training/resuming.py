"""Finding the backup that a call goes on from, and refusing one that another job made."""

from dataclasses import asdict
from typing import Any

from ..aliases import State
from ..states import decoded, encoded
from ..versions import unstamped
from .backup import BackupFolder
from .data_checksums import data_checksum, is_same_data, side_data
from .fit_data import FitData
from .learner import Learner, fingerprint
from .progress import Progress
from .settings import FitSettings

_START = "starting weights"


class Backup:
    """One call's file in a folder.

    Args:
        folder: The folder, which the caller has claimed.
        learner: The model, built and as it was before the call.
        job: The settings that a repeated call must have.
        settings: Gives the validation data and the like, which must be the same too.
        first: The call's first fragment.

    Attributes:
        progress: What the file has recorded, if there is one.
    """

    def __init__(
        self,
        folder: BackupFolder,
        learner: Learner,
        job: dict[str, Any],
        settings: FitSettings,
        first: FitData,
    ) -> None:
        self._folder, self._learner = folder, learner
        here, headers = fingerprint(learner.state()), folder.headers()
        broken_off = [start for start, header in headers.items() if _stops_at(header, here, first)]
        self._start = max(broken_off, default=here[0])
        self._job = decoded(encoded(job | {_START: here[1]}))
        self._data = side_data(settings)
        self._header = headers.get(self._start)
        self.progress: Progress | None = None
        if self._header is not None:
            if broken_off:  # the model is no longer where the call began
                self._job[_START] = self._header["job"][_START]
            self.progress = self._checked(self._header)

    def _checked(self, header: dict[str, Any]) -> Progress:
        if "damage" in header:
            raise self.refusal(f"cannot be read ({header['damage']})")
        job = unstamped(header)["job"]  # format 1 recorded fewer settings
        changed = [name for name, value in self._job.items() if job.get(name, value) != value]
        stored = header.get("data", {}).items()
        changed += [name for name, was in stored if not is_same_data(self._data.get(name), was)]
        if changed:
            remedy = (
                "; for the same start on every run, call `keras.utils.set_random_seed` before "
                "making the network"
            )
            reason = f"was made with other settings ({', '.join(changed)})"
            raise self.refusal(reason + remedy * (changed == [_START]))
        return Progress(**header["progress"])

    def load(self) -> State:
        assert self._header is not None
        state = self._folder.load(self._start, self._header)
        if self._header["format_version"] > 1:
            return state
        try:
            return self._learner.upgrade(state)
        except ValueError as error:
            raise self.refusal("was made with another network or optimizer") from error

    def save(self, progress: Progress, state: State) -> None:
        data = (self._header or {}).get("data")
        data = data or {name: data_checksum(each) for name, each in self._data.items()}
        self._header = {"job": self._job, "data": data, "progress": asdict(progress)}
        self._folder.save(self._start, self._header, state)

    def refusal(self, reason: str) -> ValueError:
        return self._folder.refusal(self._start, reason)


def _stops_at(header: dict[str, Any], here: list[int], first: FitData) -> bool:
    """Whether the header is that of a call on this data that was broken off at this model."""
    progress = header.get("progress", {})
    finished = progress.get("finished", [])
    return (
        not progress.get("is_complete")
        and any(each.get("fingerprint") == here for each in finished)
        and is_same_data(first, finished[0]["checksum"])
    )
