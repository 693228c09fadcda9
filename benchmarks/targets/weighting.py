"""The weight estimators against a known density ratio, and KMM's time and memory.

    python -m benchmarks.targets.weighting accuracy
    python -m benchmarks.targets.weighting speed       # needs `pip install adapt==0.4.5`
    python -m benchmarks.targets.weighting scaling
    python -m benchmarks.targets.weighting learning

The source is N(0, I) in 10 dimensions, and the target is shifted by 0.5 in the first.
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from keras_shift.weighting import KLIEP, KMM, ULSIF, ClassifierRatio

ESTIMATORS = (KMM, ULSIF, KLIEP, ClassifierRatio)


def gaussian_case(rows: int, seed: int, shift: float = 0.5) -> tuple[np.ndarray, ...]:
    """The source, the target, and the true ratio at the source rows."""
    source, target = np.random.default_rng(seed).normal(size=(2, rows, 10))
    target[:, 0] += shift
    return source, target, np.exp(shift * source[:, 0] - shift**2 / 2)


def _mean_and_error(values: Sequence[float]) -> str:
    error = f" ± {np.std(values, ddof=1) / len(values) ** 0.5:.3f}" if len(values) > 1 else ""
    return f"{np.mean(values):.3f}{error}"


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
        print(f"  {'equal weights':16}", _mean_and_error([np.mean((1 - r) ** 2) for *_, r in cases]))
        for make in ESTIMATORS:
            errors = [np.mean((make().fit(s, t).weights_ - r) ** 2) for s, t, r in cases]
            print(f"  {make.__name__:16}", _mean_and_error(errors), flush=True)


def speed(rows: int, repeats: int) -> None:
    """KMM beside adapt's, taking turns."""
    try:
        from adapt.instance_based import KMM as AdaptKMM
    except ImportError as error:
        raise SystemExit(f"This needs `pip install adapt==0.4.5` ({error}).") from error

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
        print(f"{name:12} {median:6.2f} s, squared error {_mean_and_error(error_row)}")
    print(f"keras-shift is {medians[1] / medians[0]:.1f}× as fast")


def scaling(rows: int, repeats: int) -> None:
    """KMM's time and peak memory at ten times the rows."""
    small, large = gaussian_case(rows, 0), gaussian_case(10 * rows, 0)
    seconds = [[_timed(_kmm, *case[:2])[0] for case in (small, large)] for _ in range(repeats)]
    low, high = np.median(seconds, axis=0)
    print(f"{rows:,} rows: {low:.2f} s; {10 * rows:,} rows: {high:.2f} s, {high / low:.1f}× as long")
    tracemalloc.start()
    weights = _kmm(*large[:2])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"peak allocation {peak / 1e9:.2f} GB, squared error {np.mean((weights - large[2]) ** 2):.3f}")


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
        print(f"{name:16}" + "".join(f"{_mean_and_error(run):>16}" for run in zip(*runs, strict=True)))


def main(argv: Sequence[str] | None = None) -> None:
    parts = {part.__name__: part for part in (accuracy, speed, scaling, learning)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args(argv)
    parts[arguments.part](arguments.rows, arguments.repeats)


if __name__ == "__main__":
    main()
