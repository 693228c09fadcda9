"""Measures what adapting a trained network gains, and where it loses.

    python -m benchmarks.targets.adaptation PART [PART ...] --data-dir DIR --cache-dir DIR

The data folder holds cifar10.npz and hapt.npz. The cache keeps each trained network and, under
`adaptation/`, each part's scores for each seed, so the same command resumes. The parts `prior` and
`subject_prior` see only validation data: they choose `predict_by_group`'s default `prior_size`.
"""

import argparse
import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import keras
import numpy as np

import keras_shift as ks

from ..files import replace
from ..papers.normalization.training import Predictor
from ..records import digest
from ..statistics import Estimate
from .adaptation_networks import IMAGES, SENSORS, Bench

Row = tuple[str, float, float]
"""A condition, the accuracy with fixed statistics, and the accuracy after adapting."""

SEVERITY = 5
PRIORS = (0, 8, 16, 32, 64)
SAMPLE_CORRUPTIONS = ("gaussian_noise", "defocus_blur", "fog")
STILL_POSTURES = (3, 4, 5)  # HAPT's sitting, standing and lying


def accuracy(scores: np.ndarray, y: np.ndarray) -> float:
    return float((scores.argmax(-1) == y).mean())


def corrupted_images(bench: Bench, name: str) -> tuple[np.ndarray, np.ndarray]:
    pixels, y = bench.test_pixels(bench.rows)
    return bench.cifar.standardised(ks.data.corrupt(pixels, name, SEVERITY)), y


def corruptions(bench: Bench, seed: int) -> Iterator[Row]:
    """`calibrate` on all clean test images, and on each corruption."""
    network, copy = bench.image_network(seed), bench.image_network(seed)
    fixed, calibrated = Predictor(network), Predictor(copy)

    def scores(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
        copy.set_weights(ks.calibrate(network, x).get_weights())
        return accuracy(fixed(x), y), accuracy(calibrated(x), y)

    pixels, y = bench.test_pixels()
    yield "clean (target: -1 or more)", *scores(bench.cifar.standardised(pixels), y)
    each = {name: scores(*corrupted_images(bench, name)) for name in ks.data.CORRUPTIONS}
    before, after = np.mean(list(each.values()), axis=0)
    yield "mean of 19 (target: +10 or more)", before, after
    for name, pair in each.items():
        yield name, *pair


def small_groups(
    network: keras.Model,
    pixels: np.ndarray,
    y: np.ndarray,
    standardised: Callable[[np.ndarray], np.ndarray],
    sizes: Iterable[int],
    **options: int,
) -> Iterator[Row]:
    """Groups of clean images, and groups that each have one of the 19 corruptions."""
    # The images come in 19 blocks, one for each corruption, and no group spans two blocks.
    blocks = np.array_split(np.arange(len(y)), len(ks.data.CORRUPTIONS))
    corrupted = [
        ks.data.corrupt(pixels[block], name, SEVERITY)
        for block, name in zip(blocks, ks.data.CORRUPTIONS, strict=True)
    ]
    images = {"clean": standardised(pixels), "corrupted": standardised(np.concatenate(corrupted))}
    predict = Predictor(network)
    fixed = {condition: accuracy(predict(x), y) for condition, x in images.items()}
    cases = [(condition, size) for condition in images for size in sizes]
    groups = [
        f"{condition} {size} {block[0]} {row // size}"
        for condition, size in cases
        for block in blocks
        for row in range(len(block))
    ]
    x = np.concatenate([images[condition] for condition, _ in cases])
    scores = ks.predict_by_group(network, x, groups, **options)
    for (condition, size), part in zip(cases, np.split(scores, len(cases)), strict=True):
        yield f"{condition}, groups of {size}", fixed[condition], accuracy(part, y)


def groups(bench: Bench, seed: int) -> Iterator[Row]:
    """`predict_by_group` on groups of 1 to 8 test images. Target: -1 or more."""
    network, (pixels, y) = bench.image_network(seed), bench.test_pixels(bench.rows)
    yield from small_groups(network, pixels, y, bench.cifar.standardised, range(1, 9))


def subjects(bench: Bench, seed: int) -> Iterator[Row]:
    """`predict_by_group` on unseen subjects, and on groups whose mean carries the label."""
    network, split = bench.sensors(seed)
    test = split.test
    fixed = Predictor(network)(test.x)
    by_subject = ks.predict_by_group(network, test.x, test.groups)
    yield "by subject (target: +2 or more)", test.accuracy(fixed), test.accuracy(by_subject)

    by_window = ks.predict_by_group(network, test.x, np.arange(len(test)), prior_size=0)
    labelled = test.sample_weight > 0
    still = np.isin(test.y, STILL_POSTURES)
    for name, steps in (("still postures", labelled & still), ("movements", labelled & ~still)):
        yield (
            f"each window alone, no prior: {name}",
            accuracy(fixed[steps], test.y[steps]),
            accuracy(by_window[steps], test.y[steps]),
        )


def prior(bench: Bench, seed: int) -> Iterator[Row]:
    """Each `prior_size` on groups of validation images."""
    network, task = bench.image_network(seed), bench.cifar
    pixels, y = (array[: bench.rows] for array in task.validation_pixels)
    for size in PRIORS:
        rows = small_groups(network, pixels, y, task.standardised, (1, 8, 50), prior_size=size)
        for name, fixed, adapted in rows:
            yield f"{name}, prior {size}", fixed, adapted


def subject_prior(bench: Bench, seed: int) -> Iterator[Row]:
    """Each `prior_size` on the validation subjects."""
    network, split = bench.sensors(seed)
    windows = split.validation
    fixed = windows.accuracy(Predictor(network)(windows.x))
    for size in PRIORS:
        scores = ks.predict_by_group(network, windows.x, windows.groups, prior_size=size)
        yield f"by subject, prior {size}", fixed, windows.accuracy(scores)


def limits(bench: Bench, seed: int) -> Iterator[Row]:
    """Order, batch size and label skew, as means over three corruptions."""
    network = bench.image_network(seed)
    stock, adaptive = Predictor(network), Predictor(ks.make_adaptive(network))
    for name in SAMPLE_CORRUPTIONS:
        x, y = corrupted_images(bench, name)
        order = np.argsort(y, kind="stable")
        x_sorted, back = x[order], np.argsort(order)
        scores = {
            **{f"make_adaptive, batches of {n}": adaptive(x, n) for n in (100, 8, 2, 1)},
            "make_adaptive, sorted by class": adaptive(x_sorted, 100)[back],
            "calibrate, sorted by class": Predictor(ks.calibrate(network, x_sorted))(x, 100),
            **{
                f"groups with {n} of 10 classes": ks.predict_by_group(network, x, y // n)
                for n in (1, 2, 5)
            },
        }
        fixed = accuracy(stock(x), y)
        for condition, adapted in scores.items():
            yield condition, fixed, accuracy(adapted, y)


def tent(bench: Bench, seed: int) -> Iterator[Row]:
    """`calibrate` with and without an epoch of Tent, as means over three corruptions."""
    network = bench.image_network(seed)
    stock = Predictor(network)
    for name in SAMPLE_CORRUPTIONS:
        x, y = corrupted_images(bench, name)
        fixed = accuracy(stock(x), y)
        for epochs in (0, 1):
            calibrated = Predictor(ks.calibrate(network, x, tent_epochs=epochs))
            yield f"tent_epochs={epochs}", fixed, accuracy(calibrated(x), y)


PARTS = {
    part.__name__: part
    for part in (corruptions, groups, subjects, prior, subject_prior, limits, tent)
}


def measured(bench: Bench, part: str, seed: int) -> list[Row]:
    """A part's rows for one seed: from the cache, or else measured and kept there."""
    is_sensors = part.startswith("subject")
    data = bench.hapt_checksum if is_sensors else [bench.cifar.checksum, bench.rows]
    recipe = dataclasses.asdict(SENSORS if is_sensors else IMAGES)
    name = f"{part}-{seed}-{digest([data, recipe, ks.__version__])}.json"
    path = bench.cache_dir / "adaptation" / name
    if not path.exists():
        rows = list(PARTS[part](bench, seed))
        path.parent.mkdir(parents=True, exist_ok=True)
        replace(path, json.dumps(rows).encode())
    return [tuple(row) for row in json.loads(path.read_bytes())]


def table(rows_by_seed: list[list[Row]]) -> str:
    """Means over seeds, in percent. Within a seed, rows of one name are averaged first."""
    lines = [
        "| Condition | Fixed, by seed | Fixed | Adapted | Gain ± standard error |",
        "|---|---|---|---|---|",
    ]
    for name in dict.fromkeys(row[0] for row in rows_by_seed[0]):
        fixed, adapted = 100 * np.transpose(
            [np.mean([row[1:] for row in rows if row[0] == name], axis=0) for rows in rows_by_seed]
        )
        gain = Estimate.of(adapted - fixed)
        error = f" ± {gain.error:.1f}" if gain.count > 1 else ""
        by_seed = ", ".join(f"{score:.1f}" for score in fixed)
        lines.append(
            f"| {name} | {by_seed} | {fixed.mean():.1f} | {adapted.mean():.1f} "
            f"| {gain.mean:+.1f}{error} |"
        )
    return "\n".join(lines)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--cache-dir", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", type=int, default=1000, help="the first so many test images")
    options = parser.parse_args(arguments)
    bench = Bench(options.data_dir, options.cache_dir, options.rows)
    for part in options.parts:
        rows = [measured(bench, part, seed) for seed in range(options.seeds)]
        print(f"{part}\n\n{table(rows)}\n", flush=True)


if __name__ == "__main__":
    main()
