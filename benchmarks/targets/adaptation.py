"""Measures what adapting a trained network gains, and where it loses.

    python -m benchmarks.targets.adaptation PART --images DIR --hapt FILE --models DIR

Each network is trained once per seed and kept in the folder of models. The part `prior` sees only
validation data: it is how the default `prior_size` of `predict_by_group` was chosen.
"""

import argparse
import functools
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np

import keras_shift as ks

from ._adaptation_networks import VALIDATION_IMAGES, image_network, sensor_network, standardised

Row = tuple[str, float, float]
"""A condition, the accuracy with fixed statistics, and the accuracy after adapting."""

SEVERITY = 5
PRIORS = (0, 8, 16, 32, 64)
SAMPLE_CORRUPTIONS = ("gaussian_noise", "defocus_blur", "fog")
STILL_POSTURES = (3, 4, 5)  # HAPT's sitting, standing and lying


class Bench:
    """The data and trained networks, loaded when a part first needs them."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self._corrupted: dict[str, np.ndarray] = {}

    @functools.cached_property
    def cifar(self) -> "ks.data.Dataset":
        return ks.data.load("cifar10", data_dir=self.options.images)

    @functools.cached_property
    def hapt(self) -> "ks.data.Recordings":
        return ks.data.read_recordings(self.options.hapt)

    def image_network(self, seed: int) -> keras.Model:
        return image_network(
            self.cifar.x, self.cifar.y, seed, self.options.models, self.options.epochs
        )

    def test_images(self, corruption: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        x, y = self.cifar.x_test[: self.options.rows], self.cifar.y_test[: self.options.rows]
        if corruption is None:
            return standardised(x), y
        if corruption not in self._corrupted:
            pixels = np.rint(x * 255).astype("uint8")
            self._corrupted[corruption] = ks.data.corrupt(pixels, corruption, SEVERITY)
        return standardised(self._corrupted[corruption] / np.float32(255)), y

    def sensors(self, seed: int) -> tuple[keras.Model, "ks.data.SubjectSplit"]:
        """A tenth of the subjects validates. Each seed tests a different third of the rest."""
        subjects = np.random.default_rng(0).permutation(np.unique(self.hapt.subject))
        validation, rest = np.split(subjects, [len(subjects) // 10])
        test = np.array_split(rest, 3)[seed % 3]
        split = ks.data.split_by_subject(self.hapt, list(validation), list(test), stride=100)
        classes = int(self.hapt.label.max()) + 1
        network = sensor_network(
            split.train, classes, seed, self.options.models, self.options.epochs
        )
        return network, split


def predict(model: keras.Model, x: np.ndarray, batch_size: int = 250) -> np.ndarray:
    return model.predict(x, batch_size=batch_size, verbose=0)


def accuracy(scores: np.ndarray, y: np.ndarray) -> float:
    return float((scores.argmax(-1) == y).mean())


def corruptions(bench: Bench, seed: int) -> Iterator[Row]:
    """`calibrate` on clean images, and on each corruption."""
    network = bench.image_network(seed)
    scores = {}
    for name in (None, *ks.data.CORRUPTIONS):
        x, y = bench.test_images(name)
        calibrated = ks.calibrate(network, x)
        scores[name] = accuracy(predict(network, x), y), accuracy(predict(calibrated, x), y)
    yield "clean (target: -1 or more)", *scores.pop(None)
    yield "mean of 19 (target: +10 or more)", *np.mean(list(scores.values()), axis=0)
    for name, pair in scores.items():
        yield name, *pair


def small_groups(
    network: keras.Model, x: np.ndarray, y: np.ndarray, sizes: tuple[int, ...], priors: tuple
) -> Iterator[Row]:
    """Groups of clean images, and groups that each have one of the 19 corruptions."""
    # The images come in 19 blocks, one for each corruption, and no group spans two blocks.
    blocks = np.array_split(np.arange(len(x)), len(ks.data.CORRUPTIONS))
    corrupted = np.concatenate(
        [
            ks.data.corrupt(x[block], name, SEVERITY)
            for block, name in zip(blocks, ks.data.CORRUPTIONS, strict=True)
        ]
    )
    groups = [
        f"{size} {block[0]} {row // size}"
        for size in sizes
        for block in blocks
        for row in range(len(block))
    ]
    for condition, images in (("clean", standardised(x)), ("corrupted", standardised(corrupted))):
        fixed = accuracy(predict(network, images), y)
        for prior in priors:
            options = {} if prior is None else {"prior_size": prior}
            scores = ks.predict_by_group(
                network, np.vstack([images] * len(sizes)), groups, **options
            )
            for size, part in zip(sizes, np.split(scores, len(sizes)), strict=True):
                note = "" if prior is None else f", prior {prior}"
                yield f"{condition}, groups of {size}{note}", fixed, accuracy(part, y)


def groups(bench: Bench, seed: int) -> Iterator[Row]:
    """`predict_by_group` on groups of 1 to 8 test images. Target: -1 or more."""
    x, y = bench.cifar.x_test[: bench.options.rows], bench.cifar.y_test[: bench.options.rows]
    yield from small_groups(bench.image_network(seed), x, y, tuple(range(1, 9)), (None,))


def subjects(bench: Bench, seed: int) -> Iterator[Row]:
    """`predict_by_group` on unseen subjects, and on groups whose mean carries the label."""
    network, split = bench.sensors(seed)
    test = split.test
    fixed = predict(network, test.x)
    by_subject = ks.predict_by_group(network, test.x, test.groups)
    yield "by subject (target: +2 or more)", test.accuracy(fixed), test.accuracy(by_subject)

    by_window = ks.predict_by_group(network, test.x, np.arange(len(test)), prior_size=0)
    labelled = test.sample_weight > 0
    still = np.isin(test.y, STILL_POSTURES)
    for name, steps in (("still postures", labelled & still), ("movements", labelled & ~still)):
        yield (
            f"each window alone, no prior: {name}",
            *(accuracy(scores[steps], test.y[steps]) for scores in (fixed, by_window)),
        )


def prior(bench: Bench, seed: int) -> Iterator[Row]:
    """Each `prior_size` on validation images and validation subjects."""
    x, y = (a[-VALIDATION_IMAGES:][: bench.options.rows] for a in (bench.cifar.x, bench.cifar.y))
    yield from small_groups(bench.image_network(seed), x, y, (1, 4, 8, 50), PRIORS)
    network, split = bench.sensors(seed)
    windows = split.validation
    fixed = windows.accuracy(predict(network, windows.x))
    for size in PRIORS:
        scores = ks.predict_by_group(network, windows.x, windows.groups, prior_size=size)
        yield f"subjects, prior {size}", fixed, windows.accuracy(scores)


def limits(bench: Bench, seed: int) -> Iterator[Row]:
    """Order, batch size and label skew, as means over three corruptions."""
    network = bench.image_network(seed)
    adaptive = ks.make_adaptive(network)
    for name in SAMPLE_CORRUPTIONS:
        x, y = bench.test_images(name)
        fixed = predict(network, x)
        order = np.argsort(y, kind="stable")
        for size in (100, 8, 2, 1):
            scores = predict(adaptive, x, size)
            yield f"make_adaptive, batches of {size}", accuracy(fixed, y), accuracy(scores, y)
        for method, model in (
            ("make_adaptive", adaptive),
            ("calibrate", ks.calibrate(network, x[order])),
        ):
            scores = predict(model, x[order], 100)
            yield f"{method}, sorted by class", accuracy(fixed, y), accuracy(scores, y[order])
        for count in (1, 2, 5):
            scores = ks.predict_by_group(network, x, y // count)
            yield f"groups with {count} of 10 classes", accuracy(fixed, y), accuracy(scores, y)


def tent(bench: Bench, seed: int) -> Iterator[Row]:
    """`calibrate` with and without an epoch of Tent, as means over three corruptions."""
    network = bench.image_network(seed)
    for name in SAMPLE_CORRUPTIONS:
        x, y = bench.test_images(name)
        fixed = accuracy(predict(network, x), y)
        for epochs in (0, 1):
            calibrated = ks.calibrate(network, x, tent_epochs=epochs)
            yield f"tent_epochs={epochs}", fixed, accuracy(predict(calibrated, x), y)


PARTS = {part.__name__: part for part in (corruptions, groups, subjects, prior, limits, tent)}


def table(rows_by_seed: list[list[Row]]) -> str:
    """Means over seeds, in percent. Within a seed, rows of one name are averaged first."""
    lines = ["| Condition | Fixed | Adapted | Gain ± standard error |", "|---|---|---|---|"]
    for name in dict.fromkeys(row[0] for row in rows_by_seed[0]):
        fixed, adapted = 100 * np.transpose(
            [np.mean([row[1:] for row in rows if row[0] == name], axis=0) for rows in rows_by_seed]
        )
        gains = adapted - fixed
        error = f" ± {gains.std(ddof=1) / len(gains) ** 0.5:.1f}" if len(gains) > 1 else ""
        lines.append(
            f"| {name} | {fixed.mean():.1f} | {adapted.mean():.1f} | {gains.mean():+.1f}{error} |"
        )
    return "\n".join(lines)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--images", type=Path, help="the folder that holds cifar10.npz")
    parser.add_argument("--hapt", type=Path, help="hapt.npz, for the parts subjects and prior")
    parser.add_argument("--models", type=Path, required=True, help="where to keep the networks")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--rows", type=int, help="use only the first so many images")
    options = parser.parse_args(arguments)
    if options.part in ("subjects", "prior") and options.hapt is None:
        parser.error(f"{options.part} needs --hapt")
    bench = Bench(options)
    print(table([list(PARTS[options.part](bench, seed)) for seed in range(options.seeds)]))


if __name__ == "__main__":
    main()
