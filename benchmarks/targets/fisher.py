"""How much of the gap from `sequential` to `pooled` the Fisher penalty closes, on four tasks.

    python -m benchmarks.targets.fisher --gas gas_drift.csv.gz --images FOLDER --out fisher.jsonl

FOLDER holds `fashion_mnist.npz`. Finished runs are kept in `--out`, so the command resumes.
"""

import argparse
import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

import keras_shift as ks

from ..statistics import mean_and_error

Rows = tuple[np.ndarray, np.ndarray]
METHODS = ("pooled", "sequential", "c3", "fisher-1", "fisher")


class Task(NamedTuple):
    fragments: list[Rows]
    validation: Rows
    test: Rows
    network: Callable[[], keras.Model]
    epochs: int


def joined(parts: list[Any]) -> Rows:
    return np.concatenate([x for x, _ in parts]), np.concatenate([y for _, y in parts])


def gas(path: Path, seed: int) -> Task:
    dataset = ks.data.load(path, target="gas", by="batch")
    parts = [fragment.split(seed=seed) for fragment in ks.data.fragment(dataset)]
    scaler = ks.data.Scaler(log=True).fit(parts[0][0].x)
    train, validation, test = (
        [(scaler.transform(x), y) for x, y in column] for column in zip(*parts, strict=True)
    )
    shape, classes = dataset.x.shape[1:], len(dataset.class_names)
    return Task(
        train,
        joined(validation),
        joined(test),
        lambda: ks.networks.mlp(shape, classes, hidden=(100, 100)),
        epochs=20,
    )


def images(folder: Path, split: str, seed: int, name: str = "fashion_mnist") -> Task:
    """Ten fragments. Validation and test images are dealt among the fragments' transforms."""
    dataset = ks.data.load(name, data_dir=folder)
    assert dataset.y is not None and dataset.x_test is not None and dataset.y_test is not None
    rows = np.random.default_rng(seed).permutation(len(dataset.x))
    rows = rows if split == "permuted" else rows[:20_000]
    subset = dataclasses.replace(dataset, x=dataset.x[rows], y=dataset.y[rows])
    fragments = ks.data.fragment(subset, split, 10, seed=seed)
    parts = [fragment.split(test=0, seed=seed) for fragment in fragments]
    test = [
        (fragment.transform(dataset.x_test[i::10]), dataset.y_test[i::10])
        for i, fragment in enumerate(fragments)
    ]
    shape = dataset.x.shape[1:]

    def network() -> keras.Model:
        if split == "permuted":
            return ks.networks.mlp(shape, 10, hidden=(100, 100))
        return ks.networks.lenet(shape, 10)

    train, validation, _ = zip(*parts, strict=True)
    epochs = 3 if split == "permuted" else 5
    return Task(list(train), joined(list(validation)), joined(test), network, epochs)


def run(task: Task, method: str, seed: int) -> dict[str, Any]:
    keras.utils.set_random_seed(seed)
    network, fragments = task.network(), task.fragments
    options: dict[str, Any] = {}
    model: ks.DistributedModel
    if method in ("pooled", "sequential"):
        model = ks.DistributedModel(network, seed=seed)
        fragments = [joined(fragments)] if method == "pooled" else fragments
    elif method == "c3":
        model = ks.FisherModel(network, strength=0.1, structure="diagonal", seed=seed)
    else:
        model = ks.FisherModel(network, seed=seed)
    if method == "fisher":
        options = {
            "strengths": ks.FisherModel.STRENGTHS,
            "validation_data": task.validation,
            "validation_freq": task.epochs,
        }
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer="adam", loss=loss, metrics=["accuracy"])
    histories = model.fit_fragments(fragments, task.epochs, 64, verbose=0, **options)
    x, y = task.test
    correct = network.predict(x, batch_size=1024, verbose=0).argmax(-1) == y
    return {
        "accuracy": 100 * correct.mean(),
        "strengths": [getattr(history, "strength", None) for history in histories],
    }


def table(results: dict[tuple[str, str, int], float], tasks: list[str], seeds: list[int]) -> str:
    """Test accuracy in percent, and in brackets the share of the mean gap that is closed."""
    lines = [f"| Task | {' | '.join(METHODS)} |", "|---" * (len(METHODS) + 1) + "|"]
    for task in tasks:
        scores = {m: np.array([results[task, m, seed] for seed in seeds]) for m in METHODS}
        gap = (scores["pooled"] - scores["sequential"]).mean()
        cells = [mean_and_error(scores[method], 1) for method in METHODS[:2]]
        for method in METHODS[2:]:
            gain = scores[method] - scores["sequential"]
            closed = f"{gain.mean() / gap:.0%}" if gap > 3 else f"{mean_and_error(gain, 1)} points"
            cells.append(f"{mean_and_error(scores[method], 1)} ({closed})")
        lines.append(f"| {task} | {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gas", type=Path, help="the gas-drift table, with `gas` and `batch`")
    parser.add_argument("--images", type=Path, help="the folder that holds fashion_mnist.npz")
    parser.add_argument("--tasks", nargs="+", default=["gas", "permuted", "rotated", "random"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()

    lines = arguments.out.read_text().splitlines() if arguments.out.exists() else []
    results = {(r["task"], r["method"], r["seed"]): r["accuracy"] for r in map(json.loads, lines)}
    for name in arguments.tasks:
        for seed in arguments.seeds:
            missing = [method for method in METHODS if (name, method, seed) not in results]
            if not missing:
                continue
            task = (
                gas(arguments.gas, seed) if name == "gas" else images(arguments.images, name, seed)
            )
            for method in missing:
                record = {"task": name, "method": method, "seed": seed, **run(task, method, seed)}
                results[name, method, seed] = record["accuracy"]
                with arguments.out.open("a") as file:
                    print(json.dumps(record), file=file)
    print(table(results, arguments.tasks, arguments.seeds))


if __name__ == "__main__":
    main()
