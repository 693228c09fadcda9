"""The kind `norm-images`: each variant on clean and corrupted images (tables 1 and 2).

A record's `details` hold accuracies from 0 to 1:

- `clean`, and `curve` on the validation images after each epoch.
- `corrupted`, which is the mean of `by_corruption`.
- `by_batch_size` and `one_class`: on three corruptions at the highest severity, in shuffled batches
  of each size, and in batches that hold one class.
- `histograms`: see `histograms.summary`.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from keras_shift.cli.errors import users_input
from keras_shift.cli.execution import Job
from keras_shift.cli.hardware import Hardware
from keras_shift.cli.records import Record, Result, Run

from .. import entry as suite_entry
from ..context import Context
from . import histograms
from .image_sections import sections
from .recipes import ImageRecipe
from .shifted_images import Images, ShiftedImages
from .tasks import ImageTask
from .variants import ADAPTIVE_BATCH, VARIANTS, Name

if TYPE_CHECKING:
    import keras

    from .training import Predictor

__all__ = ["Entry", "columns", "jobs", "sections"]

_BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64)
_STUDIED = ("gaussian_noise", "defocus_blur", "fog")
_MOST_HISTOGRAM_ROWS = 2000


@dataclass(frozen=True, kw_only=True)
class Entry(suite_entry.Entry, ImageRecipe):
    """The keys of an `ImageRecipe`, and these.

    Attributes:
        networks: Architectures of `ks.networks`.
        methods: The variants.
        corruptions: `"official"` reads the published set, such as CIFAR-10-C. `"generated"` makes
            them with `ks.data.corrupt`.
        severities: From 1 to 5.
        test_rows: The test images for each corruption and severity. By default, all.
    """

    networks: tuple[Literal["small_resnet", "vgg19", "resnet50", "densenet121", "lenet"], ...]
    methods: tuple[Name, ...] = tuple(VARIANTS)
    corruptions: Literal["official", "generated", "none"] = "generated"
    severities: tuple[int, ...] = (1, 2, 3, 4, 5)
    test_rows: int | None = None

    def __post_init__(self) -> None:
        suite_entry.Entry.__post_init__(self)
        ImageRecipe.__post_init__(self)
        suite_entry.require_positive(self, "test_rows")
        if sorted(set(self.severities) & {1, 2, 3, 4, 5}) != sorted(self.severities):
            raise ValueError("severities must be from 1 to 5, each at most once.")


@dataclass(frozen=True)
class Trial:
    """A trained network, and the images to test it on."""

    entry: Any
    task: ImageTask
    test: ShiftedImages
    variant: Name
    seed: int
    network: "keras.Model"
    curve: list[float]

    @functools.cached_property
    def _predict(self) -> "Predictor":
        from .training import Predictor

        return Predictor(self.network)

    def accuracy(self, images: Images, batch_size: int = 0, groups: Any = None) -> float:
        """In batches of one severity, or else of one of `groups`, and of the training's size."""
        logits = self._predict(
            self.task.standardised(images.pixels),
            batch_size or self.entry.batch_size,
            images.severity if groups is None else groups,
            shuffle=True,
        )
        return float((logits.argmax(-1) == images.y).mean())


def jobs(entry: Entry, dataset: str, context: Context) -> Iterator[Job]:
    return planned(entry, dataset, context, _measure)


def planned(
    entry: Entry, dataset: str, context: Context, measure: Callable[[Trial], Result]
) -> Iterator[Job]:
    """A job for each seed, network and variant, which trains the network and then measures it."""
    source = context.images(dataset)
    with users_input(dataset):
        task = ImageTask(source, ImageRecipe.of(entry))
        if entry.corruptions == "official" and not context.made_up:
            test = ShiftedImages.published(dataset, entry.severities, entry.test_rows, context)
        else:
            test = ShiftedImages(source, entry.severities, entry.test_rows)
    shared = dataclasses.asdict(entry) | {"precision": context.precision}
    for key in ("kind", "datasets", "seeds", "networks", "methods"):
        del shared[key]
    if entry.corruptions == "official" and context.made_up:
        shared["corruptions"] = "generated"

    def perform(architecture: str, variant: Name, seed: int, hardware: Hardware) -> Result:
        from .training import Trainer

        trainer = Trainer(task, architecture, context.cache, context.precision)
        network, curve = trainer.trained(variant, seed, hardware)
        return measure(Trial(entry, task, test, variant, seed, network, curve))

    for seed in range(entry.seeds):
        for network in entry.networks:
            settings = {"network": network, **shared}
            for variant in entry.methods:
                yield Job(
                    Run(
                        entry.kind, source.dataset.name, test.checksum, settings, variant, {}, seed
                    ),
                    functools.partial(perform, network, variant, seed),
                    group=f"{network} {VARIANTS[variant].trained_as} {seed}",
                )


def columns(record: Record) -> dict[str, Any]:
    details = record.result.details
    return {"accuracy_clean": details.get("clean")} | {
        f"accuracy_{name}": score for name, score in details.get("by_corruption", {}).items()
    }


def _measure(trial: Trial) -> Result:
    clean = round(trial.accuracy(trial.test.clean), 4)
    details: dict[str, Any] = {"clean": clean, "curve": trial.curve}
    if trial.entry.corruptions != "none":
        scores = {name: trial.accuracy(each) for name, each in trial.test.corrupted.items()}
        details["corrupted"] = round(float(np.mean(list(scores.values()))), 4)
        details["by_corruption"] = {name: round(score, 4) for name, score in scores.items()}
        details |= _by_batching(trial)
    if trial.variant in histograms.MEASURED:
        details["histograms"] = _histograms(trial)
    return Result("accuracy", details.get("corrupted", clean), details)


def _by_batching(trial: Trial) -> dict[str, Any]:
    studied = []
    for name in _STUDIED:
        images = trial.test.corrupted[name]
        studied.append(Images(*(a[images.severity == images.severity.max()] for a in images)))

    def mean(size: int, by_class: bool = False) -> float:
        scores = [trial.accuracy(each, size, each.y if by_class else None) for each in studied]
        return round(float(np.mean(scores)), 4)

    # The other variants treat each image alone, so one size stands for all.
    usual = trial.entry.batch_size
    smaller = [size for size in _BATCH_SIZES if size < usual and trial.variant in ADAPTIVE_BATCH]
    return {
        "by_batch_size": {str(size): mean(size) for size in (*smaller, usual)},
        "one_class": mean(usual, by_class=True),
    }


def _histograms(trial: Trial) -> dict[str, Any]:
    import keras_shift as ks

    corrupted = trial.test.corrupted.values() if trial.entry.corruptions != "none" else ()
    rows = min(max(trial.entry.test_rows or _MOST_HISTOGRAM_ROWS, 2), _MOST_HISTOGRAM_ROWS)
    rng = np.random.default_rng(trial.seed)
    samples = [rng.permutation(each.pixels)[:rows] for each in (trial.test.clean, *corrupted)]
    found = ks.diagnostics.feature_statistics(
        trial.network,
        trial.task.standardised(np.concatenate(samples)),
        np.repeat(np.arange(len(samples)), list(map(len, samples))),
        seed=trial.seed,
    )
    parts = {"clean": slice(1)} | ({"corrupted": slice(1, None)} if corrupted else {})
    return {
        name: histograms.summary(found.means[part], found.deviations[part])
        for name, part in parts.items()
    }
