import warnings

import numpy as np
import pytest

from keras_shift.data import DataWarning, load


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Loads a path, or text or bytes as the content of a file, without the notes' warnings."""
    folder = tmp_path_factory.mktemp("files")

    def read(content, *, name="table.csv", **options):
        if isinstance(content, str | bytes):
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
            content = folder / name
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            warnings.simplefilter("ignore", DataWarning)
            return load(content, **options)

    return read


@pytest.fixture(scope="session")
def assert_same():
    """Asserts that two datasets hold the same values under the same labels."""

    def assert_same(found, expected):
        for field in ("x", "y", "groups", "class_names", "group_names"):
            np.testing.assert_array_equal(getattr(found, field), getattr(expected, field), field)

    return assert_same
