"""The `keras-shift` command's time, start-up included."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import keras_shift as ks

from ..memory import apart, peak_megabytes
from .table import Row
from .timing import timed
from .workloads import compiled

_RUNNER = __name__.partition(".")[0]
_FRAGMENTS, _SEEDS, _EPOCHS, _METHODS = 5, 20, 100, ("sequential", "c3")
_COMPARE = (
    f"compare pima --fragments {_FRAGMENTS} --seeds {_SEEDS} --epochs {_EPOCHS} "
    f"--methods {','.join(_METHODS)}"
)


def compare(rows: int, repeats: int) -> Iterator[Row]:
    """The baseline is one seed's fits, each round, times the number of seeds and methods."""
    parts = [
        each.split(0.13)[0] for each in ks.data.fragment(ks.data.load("pima"), count=_FRAGMENTS)
    ]
    scale = ks.data.Scaler().fit(parts[0].x).transform
    fragments = [(scale(x), y) for x, y in parts]

    def stock_fits() -> None:
        network = compiled(ks.networks.mlp(fragments[0][0].shape[1:], 2))
        for x, y in fragments:
            network.fit(x, y, 32, _EPOCHS, verbose=0)

    rounds = [(timed(_command, _COMPARE), timed(stock_fits)) for _ in range(min(repeats, 3))]
    ours, sample = map(statistics.median, zip(*rounds, strict=True))
    yield Row(_COMPARE, ours, sample * _SEEDS * len(_METHODS), target="at most 0.033×")


def demo(rows: int, repeats: int) -> Iterator[Row]:
    seconds = [timed(_command, "compare") for _ in range(min(repeats, 3))]
    yield Row("compare, the demo", statistics.median(seconds), target="under 60 s")


def usage(rows: int, repeats: int) -> Iterator[Row]:
    seconds = [timed(_python, "-m", _RUNNER, "--help") for _ in range(repeats)]
    yield Row("keras-shift --help", statistics.median(seconds))


def more_runs(rows: int, repeats: int) -> Iterator[Row]:
    before, after = (apart(_peak_of_runs, count) for count in (100, 1000))
    yield Row("Peak memory of compare with 1,000 runs, against 100", after, before, "MB", "flat")


def _peak_of_runs(count: int) -> float:
    _command(f"compare pima --methods sequential,c3 --epochs 10 --seeds {count // 2}")
    return peak_megabytes(of_children=True)


def _command(words: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        _python("-m", _RUNNER, *words.split(), "--out", folder)


def _python(*arguments: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)
