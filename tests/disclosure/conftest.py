"""Tables of made-up patients, and a model's file as its receiver sees it."""

import io
import zipfile
from typing import NamedTuple

import h5py
import numpy as np
import pandas as pd
import pytest


class Sent(NamedTuple):
    arrays: dict
    config: str
    size: int


@pytest.fixture(scope="session")
def patients():
    def make(count, columns=10, seed=0):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.normal(100, 15, (count, columns)).round()).add_prefix("x")
        return table.assign(y=np.where(table.x0 + rng.normal(0, 10, count) > 100, "ill", "well"))

    return make


@pytest.fixture(scope="session")
def sent(tmp_path_factory):
    """Saves a model, and reads all of its arrays with h5py alone."""

    def read(model):
        model.save(path := tmp_path_factory.mktemp("sent") / "site.keras")
        arrays = {}

        def keep(name, item):
            if isinstance(item, h5py.Dataset):
                arrays[name.removeprefix("vars/")] = item[()]

        with zipfile.ZipFile(path) as file:
            h5py.File(io.BytesIO(file.read("model.weights.h5"))).visititems(keep)
            return Sent(arrays, file.read("config.json").decode(), path.stat().st_size)

    return read
