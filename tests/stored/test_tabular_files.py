"""The files that `tabular_programs.py` wrote with each release predict as they did there."""

from pathlib import Path

import numpy as np
import pytest

import keras_shift as ks
from tabular_programs import NEW, SITES, pictures, shifted

pytestmark = [
    pytest.mark.parametrize(
        "folder", sorted(Path(__file__).parent.glob("*/tabular")), ids=lambda path: path.parent.name
    ),
    pytest.mark.filterwarnings("ignore:This file holds", "ignore::keras_shift.data.DataWarning"),
]


def assert_as_stored(found, folder, name):
    np.testing.assert_allclose(found, np.load(folder / "expected.npz")[name], atol=1e-5)


@pytest.mark.parametrize("name", ["table", "second", "merged", "forgetful", "pictures"])
def test_a_model(folder, name):
    model = ks.TabularModel.load(folder / f"{name}.keras")
    assert_as_stored(
        model.predict_proba(pictures(8, 1) if name == "pictures" else NEW), folder, name
    )
    assert model.contents().rows == {"second": 50, "merged": 110, "pictures": 40}.get(name, 60)
    assert model.contents().rehearsal == (None if name == "forgetful" else "moments")


def test_a_reference_a_stream_and_a_scaler(folder):
    model = ks.TabularModel.load(folder / "table.keras")
    reference, (earlier, later) = ks.ClassStatistics.load(folder / "reference.npz"), shifted(model)
    calibrated = ks.calibrate(model.network, earlier, reference=reference)
    assert_as_stored(calibrated(later), folder, "calibrated")
    stream = ks.StreamAdapter(model.network, reference)
    stream.restore(folder / "stream.npz")
    assert_as_stored(stream.predict(later), folder, "streamed")
    scaler = ks.data.Scaler.load(folder / "scaler.json")
    assert_as_stored(scaler.transform(model.labelled(SITES[0]).x), folder, "scaled")
