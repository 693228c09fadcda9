"""DIW on Fashion-MNIST with 40% symmetric label noise, with the settings of Fang et al. 2020.

    python -m benchmarks.targets.diw fashion_mnist.npz --out results/diw --seeds 0

Two controls get the same network, start, optimizer and epochs: `unweighted` trains on the same
noisy rows, and `clean` on the 1,000 clean images alone. Each run is saved after every epoch, and
the same command goes on from there.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

import keras_shift as ks

METHODS = ("diw", "unweighted", "clean")
NOISE = 0.4
CLEAN_ROWS = 1000
BATCH = 256
AUTHORS = {10: 0.841, 50: 0.884}


def noisy_labels(y: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Labels with symmetric noise outside a clean sample, and that sample's rows."""
    flipped = rng.random(len(y)) < NOISE
    clean = rng.choice(len(y), CLEAN_ROWS, replace=False)
    flipped[clean] = False
    return np.where(flipped, (y + rng.integers(1, 10, len(y))) % 10, y), clean


def build(method: str, rng: np.random.Generator) -> Any:
    """The authors' LeNet and SGD. Their rate and decay are for a summed loss; ours is a mean."""
    network = ks.networks.lenet((28, 28, 1), 10, padded=True)
    for layer in network.layers:
        if layer.weights:  # PyTorch's default start
            limit = np.prod(layer.kernel.shape[:-1]) ** -0.5
            layer.set_weights([rng.uniform(-limit, limit, w.shape) for w in layer.weights])
    seed = int(rng.integers(2**31))
    model = (ks.DIWModel if method == "diw" else ks.DistributedModel)(network, seed=seed)
    model.compile(
        keras.optimizers.SGD(3e-4 * BATCH, weight_decay=1e-4 / BATCH),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        jit_compile=False,
    )
    return model


def run(data: Any, method: str, seed: int, epochs: int, folder: Path) -> None:
    """Train until `epochs`, recording each epoch's test accuracy."""
    record = folder / f"{method}-{seed}.json"
    log = json.loads(record.read_text()) if record.exists() else []
    if len(log) >= epochs:
        return
    rng = np.random.default_rng(seed)
    x, x_test = (
        data[name].reshape(-1, 28, 28, 1) / np.float32(255) for name in ("x_train", "x_test")
    )
    truth, y_test = data["y_train"].ravel(), data["y_test"].ravel()
    y, clean = noisy_labels(truth, rng)
    model = build(method, rng)

    def checkpoint(epoch: int) -> Path:
        return folder / f"{method}-{seed}-epoch-{epoch}.keras"

    if log:
        model = keras.saving.load_model(checkpoint(len(log)))
    target = {"target_data": (x[clean], y[clean])} if method == "diw" else {}
    for epoch in range(len(log) + 1, epochs + 1):
        rows = np.random.default_rng([seed, epoch]).permutation(
            clean if method == "clean" else len(y)
        )
        rows = rows[: len(rows) // BATCH * BATCH]  # the authors drop the last, short batch
        model.fit_fragments([(x[rows], y[rows])], batch_size=BATCH, verbose=0, **target)
        predicted = model.network.predict(x_test, batch_size=500, verbose=0).argmax(axis=1)
        entry = {"accuracy": float(np.mean(predicted == y_test))}
        if method == "diw" and epoch > 1:
            wrong, weights = y[rows] != truth[rows], model.row_weights
            entry["wrong_label_weight"] = float(weights[wrong].mean())
            entry["right_label_weight"] = float(weights[~wrong].mean())
            entry["lowest_30%_wrong"] = float(
                wrong[np.argsort(weights)[: len(rows) * 3 // 10]].mean()
            )
        log.append(entry)
        model.save(checkpoint(epoch))
        record.with_suffix(".draft").write_text(json.dumps(log))
        record.with_suffix(".draft").replace(record)
        checkpoint(epoch - 1).unlink(missing_ok=True)
        print(f"{method}, seed {seed}, epoch {epoch}: {entry}", flush=True)


def report(folder: Path, epochs: int) -> None:
    """Print the mean accuracy of the runs that have reached `epochs`."""
    shown = sorted({min(10, epochs), epochs})
    print(f"{'':12}seeds" + "".join(f"{f'epoch {epoch}':>16}" for epoch in shown))
    for method in METHODS:
        logs = [json.loads(path.read_text()) for path in folder.glob(f"{method}-*.json")]
        scores = [
            [100 * log[e - 1]["accuracy"] for e in shown] for log in logs if len(log) >= epochs
        ]
        cells = [
            f"{column.mean():.1f}"
            + (f" ± {column.std(ddof=1) / len(column) ** 0.5:.1f}" if len(column) > 1 else "")
            for column in np.transpose(scores)
        ]
        print(f"{method:12}{len(scores):5}" + "".join(f"{cell:>16}" for cell in cells))
    published = [f"{100 * AUTHORS[epoch]:.1f}" if epoch in AUTHORS else "" for epoch in shown]
    print(f"{'the authors':12}{1:5}" + "".join(f"{cell:>16}" for cell in published))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="an .npz with x_train, y_train, x_test and y_test")
    parser.add_argument("--out", type=Path, default=Path("results/diw"))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--epochs", type=int, default=50, help="at most 100: the rate never drops")
    arguments = parser.parse_args(argv)
    if not 1 <= arguments.epochs <= 100:
        parser.error("--epochs must be from 1 to 100")
    arguments.out.mkdir(parents=True, exist_ok=True)
    with np.load(arguments.data) as data:
        for seed in arguments.seeds:
            for method in arguments.methods:
                run(data, method, seed, arguments.epochs, arguments.out)
    report(arguments.out, arguments.epochs)


if __name__ == "__main__":
    main()
