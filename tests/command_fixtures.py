"""Fixtures for the tests of the command and of its suites."""

import csv
from typing import NamedTuple

import numpy as np
import pytest

from keras_shift.cli import main as cli
from keras_shift.cli.records import Record, Result, Run


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Run `keras-shift ...` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("keras_shift.cli.commands.compare.cores", lambda: 1)

    def run(*arguments):
        return Outcome(cli.main(list(map(str, arguments))), *capsys.readouterr())

    return run


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes longer than these runs do."""
    monkeypatch.setattr("keras_shift.cli.report.plotting.png", lambda _: b"")


@pytest.fixture(scope="session")
def results():
    """Read a folder's results.csv."""

    def read(folder):
        with (folder / "results.csv").open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    return read


@pytest.fixture(scope="session")
def sites(tmp_path_factory):
    """Three sites of 60 rows whose inputs differ. The second lacks a column."""
    rng = np.random.default_rng(0)
    lines = ["site,u,v,w,label"]
    for site, centre in (("north", -1.5), ("east", 0), ("south", 1.5)):
        for u, v, w in rng.normal((centre, 0, 0), 1, (60, 3)):
            label = "yes" if v + 0.3 * u > 0 else "no"
            lines.append(f"{site},{u:.3f},{v:.3f},{'' if site == 'east' else round(w, 3)},{label}")
    path = tmp_path_factory.mktemp("data") / "sites.csv"
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.fixture(scope="session")
def record():
    """Make up the record of a successful run of `compare`."""

    def make(method="sequential", seed=0, score=0.5, dataset="toy", names=("a", "b"), **settings):
        settings = {
            "split": "column",
            "fragments": len(names),
            "rows": None,
            "test_rows": None,
            "corruption": 0,
            "validation_share": 0.06,
            "test_share": 0.24,
            "network": "4",
            "batch_normalization": False,
            "epochs": 1,
            "batch_size": 32,
            "learning_rate": 0.001,
            "precision": "float32",
        } | settings
        details = {
            "fragments": list(names),
            "training_rows": [1750] * len(names),
            "validation_rows": 300,
            "test_rows": 1200,
            "curve": [score] * len(names),
            "matrix": [[score] * len(names)] * len(names),
            "notes": {},
        }
        run = Run("fragments", dataset, "0123456789abcdef", settings, method, {}, seed)
        return Record(run, "ok", Result("accuracy", score, details))

    return make
