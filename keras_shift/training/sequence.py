"""The course of one `fit_fragments` call: rounds, progress, undoing errors and resuming."""

import os
from collections.abc import Iterable, Iterator, Sized
from typing import TYPE_CHECKING, Any

import numpy as np
from keras.callbacks import History

from ..arguments import check_count
from ..models import snapshot
from .backup import Backup, checksum
from .fitting import FIT_SIGNATURE, FitSettings, train
from .rows import Fragment, StreamFragment, is_stream, unpack_fragment

if TYPE_CHECKING:
    from ..models.distributed_model import DistributedModel


class FragmentSequence:
    """Trains `model` on one fragment after another. Subclasses add what is kept between them.

    The arguments are the model and those of its `fit_fragments`.
    """

    def __init__(
        self,
        model: "DistributedModel",
        epochs: int,
        batch_size: int | None,
        rounds: int,
        verbose: int | str,
        fit_arguments: dict[str, Any],
    ) -> None:
        if not model.compiled:
            raise ValueError("Call `compile()` before `fit_fragments()`.")
        given = {name: value for name, value in fit_arguments.items() if value is not None}
        for name in {"x", "y", "sample_weight"} & set(given):
            raise TypeError(f"`{name}` belongs in each fragment: `(x, y, sample_weight)`.")
        # What Keras does not know is for the model's `_start_fit`.
        self._extras = {k: given.pop(k) for k in list(given) if k not in FIT_SIGNATURE.parameters}
        self._class_weight = given.pop("class_weight", None)
        if "validation_data" in given:
            given["validation"] = unpack_fragment(given.pop("validation_data"))
        if not given.get("callbacks"):
            given.pop("callbacks", None)
        named = {k: given.pop(k) for k in list(given) if k in FitSettings.__annotations__}
        self.settings = FitSettings(
            check_count("epochs", epochs, least=0),
            check_count("batch_size", 32 if batch_size is None else batch_size),
            verbose,
            **named,
            others=given,
        )
        self.model = model
        self.rounds = check_count("rounds", rounds)
        self._backup: Backup | None = None
        self._finished: list[dict[str, Any]] = []  # what the backup keeps of each fragment

    def learn(self, fragment: Fragment, settings: FitSettings, round_: int) -> History:
        """Train on one fragment."""
        history = self.train(fragment, settings)
        self.model._fragments_seen.assign_add(1)
        return history

    def begin_round(self, round_: int) -> None:
        """Called before each round's first fragment, once the model is built."""

    def end_round(self, round_: int) -> None:
        """Called after each round's last fragment."""

    def held_arrays(self) -> dict[str, np.ndarray]:
        """State outside the model's variables that a backup must keep."""
        return {}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        """Undo `held_arrays`."""

    def job(self) -> dict[str, Any]:
        """The settings that must not change between a backup and its use."""
        settings, model = self.settings, self.model
        return {
            "model": type(model).__name__,
            "weights": [tuple(v.shape) for v in snapshot.training_variables(model)],
            "seed": model.seed,
            "epochs": settings.epochs,
            "batch_size": settings.batch_size,
            "shuffle": settings.shuffle,
            "rounds": self.rounds,
        }

    def train(self, fragment: Fragment, settings: FitSettings) -> History:
        """One `fit`, whose randomness depends on the seed and the fragments seen alone."""
        model = self.model
        model._reseed_layers()
        data = model._start_fit(fragment, **self._extras)
        with model._naming_bad_rows(fragment):
            return train(model, data, settings, model._rng("shuffle"))

    def run(self, fragments: Iterable[Any], folder: str | os.PathLike[str] | None) -> list[History]:
        if is_stream(fragments) and not isinstance(fragments, Iterator):
            raise ValueError("`fragments` is one dataset. For a single fragment, pass `[dataset]`.")
        if self.rounds > 1 and isinstance(fragments, Iterator):
            raise ValueError(
                f"rounds={self.rounds} reads the fragments again, but an iterator can be read only "
                "once. Pass a list, or an object whose `__iter__` starts afresh."
            )
        total = f"/{len(fragments)}" if isinstance(fragments, Sized) else ""
        histories: list[History] = []
        for round_ in range(self.rounds):
            number = 0  # `enumerate` would hold each fragment while the next is made
            for item in fragments:
                number += 1
                title = f"Fragment {number}{total}"
                title += f", round {round_ + 1}/{self.rounds}" * (self.rounds > 1)
                try:
                    fragment = self._accept(item)
                    if folder is not None and self._backup is None:
                        self._resume(folder)
                    if len(histories) < len(self._finished):
                        history = self._recall(len(histories), fragment, title)
                    else:
                        history = self._visit(fragment, round_, number == 1, title)
                except ValueError as error:
                    error.add_note(f"{title} was not learned. The model is as it was before it.")
                    raise
                histories.append(history)
                del item, fragment
            if number == 0:
                raise ValueError("`fragments` is empty. Pass at least one fragment.")
            if len(histories) >= len(self._finished):
                self.end_round(round_)
        if self._backup is not None and len(histories) < len(self._finished):
            raise self._backup.refusal("holds more fragments than were passed")
        return histories

    def _accept(self, item: Any) -> Fragment:
        fragment = unpack_fragment(item, self._class_weight)
        if isinstance(item, Iterator):
            raise ValueError(
                "A fragment is read several times, but a generator can be read only once. Pass "
                "arrays, a `tf.data.Dataset` or a `PyDataset`."
            )
        self.model._prepare(fragment)
        self.model._check(fragment)
        if self.settings.validation is not None and not self._finished:
            self.model._check(self.settings.validation)
        return fragment

    def _visit(self, fragment: Fragment, round_: int, is_first: bool, title: str) -> History:
        if is_first:
            self.begin_round(round_)
        unknown = isinstance(fragment, StreamFragment) and fragment.rows is None
        self.say(title if unknown else f"{title}: {fragment.rows:,} rows")
        with snapshot.undone_on(self.model, Exception):
            history = self.learn(*self.settings.hold_out(fragment), round_)
        kept = {k: v for k, v in vars(history).items() if k in _HISTORY_FIELDS}
        crc = None if self._backup is None else checksum(fragment)
        self._finished.append({"checksum": crc, "history": kept})
        if self._backup is not None:
            values = snapshot.read(snapshot.training_variables(self.model))
            arrays = {f"variable_{i}": value for i, value in enumerate(values)}
            self._backup.save(arrays | self.held_arrays(), {"finished": self._finished})
        return history

    def _resume(self, folder: str | os.PathLike[str]) -> None:
        model = self.model
        start = int(model._fragments_seen.numpy())
        self._backup = Backup(folder, start, self.job(), model.distribute_strategy)
        if (stored := self._backup.load()) is not None:
            self._stored_arrays, progress = stored
            self._finished = progress["finished"]

    def _recall(self, position: int, fragment: Fragment, title: str) -> History:
        """Skip a fragment that the backup covers; after the last, take on the backup's state."""
        assert self._backup is not None
        finished = self._finished[position]
        if finished["checksum"] != checksum(fragment):
            raise self._backup.refusal("was made from other data")
        if position + 1 == len(self._finished):
            variables = snapshot.training_variables(self.model)
            arrays = self._stored_arrays
            snapshot.write(variables, [arrays[f"variable_{i}"] for i in range(len(variables))])
            self.restore(arrays)
            del self._stored_arrays
        self.say(f"{title}: already in the backup")
        history = History()
        history.set_model(self.model)
        vars(history).update(finished["history"])
        if scores := getattr(history, "strength_scores", None):  # JSON made its keys strings
            history.strength_scores = {float(key): score for key, score in scores.items()}
        return history

    def say(self, line: str) -> None:
        if self.settings.verbose:
            print(line, flush=True)


_HISTORY_FIELDS = ("epoch", "history", "params", "strength", "strength_scores")
