"""`keras-shift run --download`, with a stand-in for the one function that uses the network."""

from pathlib import Path

import numpy as np
import pytest

from keras_shift.data import DataError
from keras_shift.data.datasets.images import tfds

SUITE = """
[[experiment]]
kind = "batchwise"
datasets = ["svhn", "kmnist", "tiny_imagenet"]
fragments = [2]
methods = ["sequential"]
network = "4"
epochs = 1
seeds = 1
"""

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def fetched(command, monkeypatch, tmp_path):
    """What has been asked for. The host of SVHN is down."""
    names = []

    def download(name, folder):
        names.append(name)
        if name == "svhn_cropped":
            raise DataError("tensorflow-datasets could not download it (no route).")
        x, y = np.random.default_rng(0).integers(256, size=(60, 4, 4)), np.arange(60) % 2
        folder.mkdir(exist_ok=True)
        np.savez(folder / name, x_train=x, y_train=y, x_test=x, y_test=y)

    monkeypatch.setattr(tfds, "download", download)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "unused"))
    monkeypatch.setenv("KERAS_SHIFT_DATA", str(tmp_path / "default"))
    Path("s.toml").write_text(SUITE)
    return names


def test_what_can_be_fetched_runs_and_the_rest_is_reported(command, fetched, results):
    flags = ["run", "s.toml", "--download", "--data-dir", "new", "--out", "out"]
    status, _, err = command(*flags)
    assert status == 0
    assert {row["dataset"]: row["status"] for row in results(Path("out"))} == {
        "svhn": "not run",
        "kmnist": "ok",
        "tiny_imagenet": "not run",
    }
    assert "no route" in err
    assert "tiny-imagenet-200.zip" in err
    assert Path("new/kmnist.npz").exists()

    command(*flags)
    assert fetched == ["svhn_cropped", "kmnist", "svhn_cropped"]


def test_without_the_flag_it_is_only_suggested(command, fetched):
    assert "--download fetches" in command("run", "s.toml").err
    assert not fetched


@pytest.mark.parametrize("flags", ["--dry-run", "--scale smoke --datasets kmnist"])
def test_a_dry_run_and_made_up_data_fetch_nothing(command, fetched, flags):
    assert command("run", "s.toml", "--download", *flags.split()).status == 0
    assert not fetched
