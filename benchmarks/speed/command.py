"""The `keras-shift` command's time, start-up included."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import keras_shift as ks

from ..comparison.settings import Settings
from ..comparison.task import prepare
from ..datasets import Source
from .timing import Row, timed
from .workloads import compiled

_RUNNER = __name__.partition(".")[0]
_FRAGMENTS, _SEEDS, _EPOCHS, _METHODS = 5, 20, 100, ("sequential", "c3")
_COMPARE = (
    f"compare pima --fragments {_FRAGMENTS} --seeds {_SEEDS} --epochs {_EPOCHS} "
    f"--methods {','.join(_METHODS)}"
)


def compare(rows: int, repeats: int) -> Iterator[Row]:
    """The baseline is one seed's fits, each round, times the number of seeds and methods."""
    dataset = ks.data.load("pima")
    settings = Settings.suiting(Source.of(dataset), fragments=_FRAGMENTS)
    fragments = prepare(dataset, settings, 0).training.fragments

    def stock_fits() -> None:
        network = compiled(ks.networks.mlp(fragments[0][0].shape[1:], 2))
        for x, y in fragments:
            network.fit(x, y, settings.batch_size, _EPOCHS, verbose=0)

    def command() -> None:
        with tempfile.TemporaryDirectory() as folder:
            _python("-m", _RUNNER, *_COMPARE.split(), "--out", folder)

    rounds = [(timed(command), timed(stock_fits)) for _ in range(min(repeats, 3))]
    ours, sample = map(statistics.median, zip(*rounds, strict=True))
    stock = sample * _SEEDS * len(_METHODS)
    faster = f"{stock / ours:.0f}× faster"
    yield Row(f"`{_COMPARE}`", f"{ours:.1f} s", f"{stock:.0f} s", faster, "30× faster")


def usage(rows: int, repeats: int) -> Iterator[Row]:
    log = _python("-X", "importtime", "-m", _RUNNER, "--help").stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    seconds = [timed(_python, "-m", _RUNNER, "--help") for _ in range(repeats)]
    found = "imports TensorFlow" if "tensorflow" in imported else "no TensorFlow"
    yield Row("`--help`", f"{statistics.median(seconds):.2f} s", "", found, "no TensorFlow")


def _python(*arguments: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)
