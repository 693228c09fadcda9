"""The weight estimators against known density ratios, their cost, and what weighting gains.

    python -m benchmarks.targets.weighting                    # scaling, then speed
    python -m benchmarks.targets.weighting accuracy tables learning labels

`speed` needs `pip install --no-deps adapt==0.4.5 cvxopt scikeras`; `scaling`, Linux or macOS.

The Gaussian case has a source N(0, I) in 10 dimensions, and a target shifted by 0.5 in the first.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import keras_shift as ks
from keras_shift.weighting import KLIEP, KMM, ULSIF, ClassifierRatio

from ..memory import peak_megabytes
from ..statistics import mean_and_error

ESTIMATORS = (KMM, ULSIF, KLIEP, ClassifierRatio)


def gaussian_case(rows: int, seed: int, shift: float = 0.5) -> tuple[np.ndarray, ...]:
    """The source, the target, and the true ratio at the source rows."""
    source, target = np.random.default_rng(seed).normal(size=(2, rows, 10))
    target[:, 0] += shift
    return source, target, np.exp(shift * source[:, 0] - shift**2 / 2)


def _timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def _kmm(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    return KMM().fit(source, target).weights_


def accuracy(rows: int, repeats: int) -> None:
    """Squared error against the true ratio, with default settings."""
    for size, shift in ((rows, 0.5), (rows // 100, 0.5), (rows // 100, 0.0)):
        cases = [gaussian_case(size, seed, shift) for seed in range(repeats)]
        print(f"{size:,} rows each, shift {shift}")
        print(f"  {'equal weights':16}", mean_and_error([np.mean((1 - r) ** 2) for *_, r in cases]))
        for make in ESTIMATORS:
            errors = [np.mean((make().fit(s, t).weights_ - r) ** 2) for s, t, r in cases]
            print(f"  {make.__name__:16}", mean_and_error(errors), flush=True)


def speed(rows: int, repeats: int) -> None:
    """KMM beside adapt's, taking turns."""
    try:
        from adapt.instance_based import KMM as AdaptKMM
    except ImportError as error:
        raise SystemExit(
            f"{error}. Run `pip install --no-deps adapt==0.4.5 cvxopt scikeras`."
        ) from error

    def adapt(source: np.ndarray, target: np.ndarray) -> np.ndarray:
        return AdaptKMM(gamma=0.05, verbose=0, random_state=0).fit_weights(source, target)

    seconds, errors = np.empty((2, 2, repeats))
    for seed in range(repeats):
        source, target, ratio = gaussian_case(rows, seed)
        for i, solve in enumerate((_kmm, adapt)):
            seconds[i, seed], weights = _timed(solve, source, target)
            errors[i, seed] = np.mean((weights - ratio) ** 2)
    medians = np.median(seconds, axis=1)
    for name, median, error_row in zip(("keras-shift", "adapt"), medians, errors, strict=True):
        print(f"{name:12} {median:6.2f} s, squared error {mean_and_error(error_row)}")
    print(f"keras-shift is {medians[1] / medians[0]:.1f}× as fast")


def scaling(rows: int, repeats: int) -> None:
    """KMM's time and peak memory at ten times the rows."""
    before = peak_megabytes()
    small, large = gaussian_case(rows, 0), gaussian_case(10 * rows, 0)
    error = np.mean((_kmm(*large[:2]) - large[2]) ** 2)
    print(
        f"{10 * rows:,} rows: {(peak_megabytes() - before) / 1000:.2f} GB of resident memory "
        f"beyond the import, squared error {error:.3f}"
    )
    seconds = [[_timed(_kmm, *case[:2])[0] for case in (small, large)] for _ in range(repeats)]
    low, high = np.median(seconds, axis=0)
    print(f"{high:.2f} s, {high / low:.1f}× the {low:.2f} s of {rows:,} rows", flush=True)


def tables(rows: int, repeats: int) -> None:
    """Squared error as a share of equal weights', on real rows that are split by a known rule.

    A row goes to the target with a chance that rises along the first principal component.
    """
    print(f"{'':12}" + "".join(f"{make.__name__:>16}" for make in ESTIMATORS))
    for name in ("phoneme", "pima", "spambase", "german"):
        x = StandardScaler().fit_transform(ks.data.load(name).x)
        ranks = stats.rankdata(PCA(1, svd_solver="full").fit_transform(x)[:, 0])
        chance = 0.15 + 0.7 * ranks / len(x)
        shares = []
        for seed in range(repeats):
            is_target = np.random.default_rng(seed).random(len(x)) < chance
            ratio = (chance / (1 - chance))[~is_target]
            ratio /= ratio.mean()
            fits = [make().fit(x[~is_target], x[is_target]) for make in ESTIMATORS]
            shares.append([np.mean((fit.weights_ - ratio) ** 2) / ratio.var() for fit in fits])
        print(f"{name:12}" + "".join(f"{mean_and_error(s):>16}" for s in np.transpose(shares)))


def learning(rows: int, repeats: int) -> None:
    """Target error of a line, which cannot fit the curve, and of a parabola, which can."""

    def sample(rng: np.random.Generator, mean: float, sd: float) -> tuple[np.ndarray, np.ndarray]:
        x = rng.normal(mean, sd, rows // 100)
        return x[:, None], x**2 + rng.normal(0, 0.5, len(x))

    errors: dict[str, list[list[float]]] = {}
    for seed in range(4 * repeats):
        rng = np.random.default_rng(seed)
        (x, y), (x_target, _), (x_test, y_test) = (
            sample(rng, *moments) for moments in ((0, 1), (1, 0.5), (1, 0.5))
        )
        choices = {make.__name__: make().fit(x, x_target).weights_ for make in ESTIMATORS}
        for name, weights in {"equal weights": None, **choices}.items():
            fits = [
                make_pipeline(PolynomialFeatures(degree), LinearRegression()).fit(
                    x, y, linearregression__sample_weight=weights
                )
                for degree in (1, 2)
            ]
            scores = [np.mean((fit.predict(x_test) - y_test) ** 2) for fit in fits]
            errors.setdefault(name, []).append(scores)
    print(f"{'':16}{'line':>16}{'parabola':>16}")
    for name, runs in errors.items():
        print(
            f"{name:16}" + "".join(f"{mean_and_error(run):>16}" for run in zip(*runs, strict=True))
        )


def labels(rows: int, repeats: int) -> None:
    """Test accuracy (%) of an MLP whose labels are wrong at random, or in one class only."""
    count = rows // 10
    network = ks.networks.mlp(10, 2, hidden=(32,))
    models = {
        "unweighted": ks.DistributedModel(network),
        "clean rows alone": ks.DistributedModel(network),
        "DIW, loss": ks.DIWModel(network),
        "DIW, hidden": ks.DIWModel(network, "hidden"),
    }
    for model in models.values():
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.Adam(0.01), loss)
    scores = np.empty((len(models), 2, 2 * repeats))
    for seed in range(2 * repeats):
        rng = np.random.default_rng(seed)
        start = [rng.normal(0, len(w) ** -0.5, w.shape) for w in network.get_weights()]
        inputs = [rng.normal(size=(size, 10)) for size in (count, 100, count)]
        (x, y), clean, (x_test, y_test) = ((x, (x.sum(axis=1) > 0).astype(int)) for x in inputs)
        for column, wrong in enumerate((rng.random(count) < 0.3, rng.random(count) < 0.4 * y)):
            for row, (name, model) in enumerate(models.items()):
                model.reset()
                network.set_weights(start)
                data, epochs = (clean, count // 10) if "clean" in name else ((x, y ^ wrong), 10)
                target: dict[str, Any] = {"target_data": clean} if "DIW" in name else {}
                model.fit_fragments([data], epochs, 100, verbose=0, **target)
                scores[row, column, seed] = 100 * np.mean(np.argmax(network(x_test), 1) == y_test)
    print(f"{'':18}{'30% at random':>18}{'40% of one class':>18}")
    for name, columns in zip(models, scores, strict=True):
        print(f"{name:18}" + "".join(f"{mean_and_error(c, 1):>18}" for c in columns))


def main(argv: Sequence[str] | None = None) -> None:
    parts = {part.__name__: part for part in (scaling, speed, accuracy, tables, learning, labels)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, help="default: 2 for speed, and otherwise 5")
    arguments = parser.parse_args(argv)
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(parts)}")
    for name, part in parts.items():
        if name in (arguments.parts or ("scaling", "speed")):
            part(arguments.rows, arguments.repeats or (2 if part is speed else 5))


if __name__ == "__main__":
    main()
