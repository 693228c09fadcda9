"""How far a `fit_fragments` call has come, so that the same call can go on after a break."""

from dataclasses import dataclass, field
from typing import Any

from keras.callbacks import History

from ..aliases import State

_HISTORY_FIELDS = ("epoch", "history", "params", "strength", "strength_scores")


@dataclass
class Progress:
    """Plain values, which a backup stores as JSON.

    Attributes:
        finished: For each fragment and round so far: its data's `checksum`, its `history`, and in
            a backup the `fingerprint` of the model after it.
        is_complete: Whether the call came to its end.
    """

    finished: list[dict[str, Any]] = field(default_factory=list)
    is_complete: bool = False

    def history(self, position: int) -> History:
        history = History()
        vars(history).update(self.finished[position]["history"])
        if scores := getattr(history, "strength_scores", None):  # JSON made its keys strings
            history.strength_scores = {float(key): score for key, score in scores.items()}
        return history


def kept_of(history: History) -> dict[str, Any]:
    """What `Progress.history` needs."""
    return {name: value for name, value in vars(history).items() if name in _HISTORY_FIELDS}


@dataclass
class Bookmark:
    """A model keeps this between calls. It marks where a call with no backup was broken off.

    Attributes:
        place: The model's fingerprint then, and the call's number of rounds.
        held: What the rounds held.
    """

    place: Any = None
    progress: Progress = field(default_factory=Progress)
    held: State = field(default_factory=dict)

    def set(self, place: Any, progress: Progress, held: State) -> None:
        self.place, self.progress, self.held = place, progress, held
