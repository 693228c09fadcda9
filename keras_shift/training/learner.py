"""All that `fit_fragments` knows of a model, and how one fragment is learned."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import keras
from keras.callbacks import History

from ..aliases import Logs, State
from ..states import section, state_checksum
from .callbacks import Checkpoint, for_one_fragment
from .fit_data import FitData
from .settings import FitSettings


@dataclass(frozen=True)
class Learner:
    """The functions that a model lends to `fit_fragments`.

    Attributes:
        model: The model itself, for its strategy and its histories.
        accept: Builds the model for this data, and refuses bad rows.
        train: Moves the weights.
        conclude: Ends a fragment: what is to be remembered of it joins the state.
        seen: How many fragments have been concluded.
        validate: The logs on the validation data.
        state: All that training changes. Its section `weight` is the network, `random` the
            layers' random state, and `memory` what is kept of the earlier fragments.
        restore: Undoes every change since a call of `state`.
        identity: What a backup must match, by the name that a refusal gives it.
        upgrade: Turns the arrays of a format 1 backup into a state.
    """

    model: keras.Model
    accept: Callable[[FitData], None]
    train: Callable[[FitData, FitSettings], History]
    conclude: Callable[[FitData], None]
    seen: Callable[[], int]
    validate: Callable[[FitSettings], Logs]
    state: Callable[[], State]
    restore: Callable[[State], None]
    identity: Callable[[], dict[str, Any]]
    upgrade: Callable[[State], State]


def learn(learner: Learner, fragment: FitData, settings: FitSettings) -> History:
    """Train on one fragment and conclude it. Checkpoints are then written again, to include it."""
    seen = learner.seen()
    checkpoints = Checkpoint.following(settings.callbacks, learner.state)
    with for_one_fragment(settings.callbacks, settings.is_first):
        callbacks = (*settings.callbacks, *checkpoints)
        history = learner.train(fragment, replace(settings, callbacks=callbacks))
    if learner.seen() > seen:  # a subclass's `fit` has concluded it already
        return history
    for checkpoint in checkpoints:
        if checkpoint.best_state is not None:
            last = learner.state()
            learner.restore(checkpoint.best_state)
            learner.conclude(fragment)
            checkpoint.write()
            learner.restore(last)
    learner.conclude(fragment)
    for checkpoint in checkpoints:
        if checkpoint.best_state is None:
            checkpoint.write()
    return history


def fingerprint(state: State) -> list[int]:
    """Where a model stands: the fragments that it has seen, and a checksum of its network."""
    return [int(state["fragments_seen"]), state_checksum(section(state, "weight"))]


@contextlib.contextmanager
def undone_on(
    errors: Any, state: Callable[[], State], restore: Callable[[State], None]
) -> Iterator[None]:
    """Put the state back as it was if the block raises one of `errors`."""
    before = state()
    try:
        yield
    except errors:
        restore(before)
        raise
