"""The kind `norm-sensors`: each variant on unseen subjects (tables 1 and 4). A seed is a split.

A record's `details` hold accuracies over the labelled steps, from 0 to 1:

- `shuffled`, the score: in batches of one subject's windows, in random order.
- `in_order`: the same in order of time, as they would arrive.
- `by_group`, for adaptive batch statistics: from `predict_by_group`, with its default prior.
- `subjects`, who were tested; `curve` on the validation subjects after each epoch.
- `histograms`: see `histograms.summary`.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_shift.cli.errors import users_input
from keras_shift.cli.execution import Job
from keras_shift.cli.hardware import Hardware
from keras_shift.cli.records import Record, Result, Run

from .. import entry as suite_entry
from ..context import Context
from . import histograms
from .recipes import SensorRecipe
from .sensor_sections import sections
from .tasks import SensorTask, checksum_of
from .variants import ADAPTIVE_BATCH, VARIANTS, Name

if TYPE_CHECKING:
    import keras

    from keras_shift.data import Recordings

    from .training import Predictor

__all__ = ["Entry", "columns", "jobs", "sections"]

_NETWORK = "sensor_densenet"


@dataclass(frozen=True, kw_only=True)
class Entry(suite_entry.Entry, SensorRecipe):
    """The keys of a `SensorRecipe`, and these.

    Attributes:
        datasets: The folders `JIGSAWS` and `StrokeRehab`, or `.npz` files of recordings.
        methods: The variants.
        blocks: The network's dense blocks on each channel and on all. By default, 5 and 6.
    """

    methods: tuple[Name, ...] = tuple(VARIANTS)
    blocks: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        suite_entry.Entry.__post_init__(self)
        SensorRecipe.__post_init__(self)
        if self.blocks and (len(self.blocks) != 2 or 0 in self.blocks):
            raise ValueError("blocks must be two numbers above 0, such as [5, 6].")
        for name in self.datasets:
            if name.lower() not in ("jigsaws", "strokerehab") and not name.endswith(".npz"):
                raise ValueError(
                    f"a dataset must be JIGSAWS, StrokeRehab or an .npz file, not {name!r}."
                )


@dataclass(frozen=True)
class Trial:
    """A trained network, and the split that it was trained on."""

    entry: Any
    task: SensorTask
    variant: Name
    seed: int
    network: "keras.Model"
    curve: list[float]

    @functools.cached_property
    def _predict(self) -> "Predictor":
        from .training import Predictor

        return Predictor(self.network)

    def accuracy(self, shuffle: bool = True) -> float:
        """On the test subjects, in batches of one subject."""
        test = self.task.split.test
        logits = self._predict(test.x, self.entry.batch_size, test.groups, shuffle)
        return round(test.accuracy(logits), 4)


def jobs(entry: Entry, dataset: str, context: Context) -> Iterator[Job]:
    return planned(entry, dataset, context, _measure)


def planned(
    entry: Entry, dataset: str, context: Context, measure: Callable[[Trial], Result]
) -> Iterator[Job]:
    """A job for each split and variant, which trains the network and then measures it."""
    with users_input(dataset):
        recordings = _made_up(dataset, entry) if context.made_up else _read(dataset, context)
        checksum, recipe = checksum_of(recordings), SensorRecipe.of(entry)
        SensorTask(recordings, checksum, recipe, 0).split  # noqa: B018 - refuses too few subjects
    settings = {"network": _NETWORK, **dataclasses.asdict(entry), "precision": context.precision}
    for key in ("kind", "datasets", "seeds", "methods"):
        del settings[key]
    options = {"blocks": entry.blocks} if entry.blocks else {}

    def perform(variant: Name, seed: int, hardware: Hardware) -> Result:
        from .training import Trainer

        task = SensorTask(recordings, checksum, recipe, seed)
        trainer = Trainer(task, _NETWORK, context.cache, context.precision, options)
        return measure(Trial(entry, task, variant, seed, *trainer.trained(variant, seed, hardware)))

    for seed in range(entry.seeds):
        for variant in entry.methods:
            yield Job(
                Run(entry.kind, recordings.name, checksum, settings, variant, {}, seed),
                functools.partial(perform, variant, seed),
                group=f"{VARIANTS[variant].trained_as} {seed}",
            )


def columns(record: Record) -> dict[str, Any]:
    details = record.result.details
    return {f"accuracy_{name}": details.get(name) for name in ("in_order", "by_group")}


def _read(dataset: str, context: Context) -> "Recordings":
    import keras_shift as ks

    readers = {"jigsaws": ks.data.read_jigsaws, "strokerehab": ks.data.read_strokerehab}
    read: Any = readers.get(dataset.lower(), ks.data.read_recordings)
    return read(context.path(dataset))


def _made_up(dataset: str, entry: Entry) -> "Recordings":
    """Six subjects with offsets of their own, and about as many channels as the real dataset."""
    import keras_shift as ks

    rng, channels = np.random.default_rng(0), 3 if dataset.endswith(".npz") else 76
    subject = np.repeat(np.arange(6), 5 * entry.length)
    label = np.arange(len(subject)) * 4 // entry.length % 3
    levels, offsets = rng.normal(size=(3, channels)), rng.normal(size=(6, channels))
    signal = rng.normal(levels[label] + offsets[subject], 0.3)
    name = f"made-up {dataset.lower().removesuffix('.npz')}"
    return ks.data.Recordings(signal, label, subject, subject, name=name)


def _measure(trial: Trial) -> Result:
    import keras_shift as ks

    network, test = trial.network, trial.task.split.test
    details: dict[str, Any] = {
        "shuffled": trial.accuracy(),
        "in_order": trial.accuracy(shuffle=False),
        "subjects": np.unique(test.groups),
        "curve": trial.curve,
    }
    if trial.variant in ADAPTIVE_BATCH:
        logits = ks.predict_by_group(network, test.x, test.groups)
        details["by_group"] = round(test.accuracy(logits), 4)
    if trial.variant in histograms.MEASURED:
        found = ks.diagnostics.feature_statistics(network, test.x, test.groups, seed=trial.seed)
        details["histograms"] = {"unseen": histograms.summary(found.means, found.deviations)}
    return Result("accuracy", details["shuffled"], details)
