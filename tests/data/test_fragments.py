"""Cutting datasets into fragments."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from keras_shift.data import SPLITS, DataError, Dataset, fragment

RNG = np.random.default_rng


def images(rows, shape=(5, 4, 2), classes=3, seed=0):
    rng = RNG(seed)
    x, y = rng.random((rows, *shape), np.float32), rng.integers(classes, size=rows)
    return Dataset("made", x, y, (), tuple("abcde"[:classes]), rng.integers(4, size=rows))


@settings(max_examples=100)
@given(st.sampled_from(SPLITS), st.integers(1, 60), st.integers(1, 5), st.data())
def test_every_row_lands_in_exactly_one_fragment(split, rows, classes, data):
    count, seed = data.draw(st.integers(1, rows)), data.draw(st.integers(0, 99))
    dataset = images(rows, classes=classes, seed=seed)
    fragments = fragment(dataset, split, count, seed=seed)
    parts = [part for piece in fragments for part in piece.split(seed=seed)]
    for pieces in (fragments, parts):
        assert sorted(np.concatenate([piece.rows for piece in pieces])) == list(range(rows))
        for piece in pieces:
            np.testing.assert_array_equal(piece.x, piece.transform(dataset.x[piece.rows]))
            np.testing.assert_array_equal(piece.y, dataset.y[piece.rows])
    assert all(len(train.x) for train in parts[::3])
    if split != "column":
        assert len(fragments) == count
        assert np.ptp([len(x) for x, _ in fragments]) <= 1


@given(st.integers(10, 300), st.integers(2, 10), st.integers(0, 99))
def test_random_fragments_are_stratified(rows, count, seed):
    dataset = images(rows, seed=seed)
    counts = [np.bincount(y, minlength=3) for _, y in fragment(dataset, "random", count, seed=seed)]
    assert np.abs(counts - np.bincount(dataset.y, minlength=3) / count).max() < 2


def test_a_fragment_splits_70_6_24_within_each_class():
    dataset = Dataset("made", np.zeros((500, 1)), np.arange(500) // 400, class_names=("a", "b"))
    parts = fragment(dataset, "order", 1)[0].split()
    assert [np.bincount(y).tolist() for _, y in parts] == [[280, 70], [24, 6], [96, 24]]


@pytest.mark.parametrize("y", [np.arange(60) % 2, np.linspace(0, 1, 60), None])
def test_the_seed_alone_decides(y):
    dataset = Dataset("made", np.zeros((60, 1)), y)
    first, again, other = (fragment(dataset, "random", seed=seed)[0].rows for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


def test_order_and_column():
    dataset = Dataset("made", np.zeros((5, 1)), None, groups=np.array([1, 0, 1, 0, 0]))
    assert [piece.rows.tolist() for piece in fragment(dataset, "order", 2)] == [[0, 1, 2], [3, 4]]
    assert [piece.rows.tolist() for piece in fragment(dataset)] == [[1, 3, 4], [0, 2]]


@pytest.mark.parametrize("columns", [8, 600])
def test_shifted_follows_the_common_factor_whatever_the_units(columns):
    rng = RNG(0)
    factor = rng.permutation(np.repeat(np.arange(4), 25))
    x = factor[:, None] + rng.normal(0, 0.05, (100, columns))
    x[:, 0] = rng.normal(0, 1e6, 100)
    x[factor == 1, 1] = np.nan
    fragments = fragment(Dataset("made", x, None), count=4)
    assert [set(factor[piece.rows]) for piece in fragments] == [{0}, {1}, {2}, {3}]


def test_rotated_matches_scipy():
    dataset = images(8, (9, 7, 3))
    fragments = fragment(dataset, "rotated", 4)
    assert [piece.name for piece in fragments] == ["0°", "30°", "60°", "90°"]
    for piece, degrees in zip(fragments, (0, 30, 60, 90), strict=True):
        expected = ndimage.rotate(
            dataset.x[piece.rows], degrees, (1, 2), reshape=False, order=1, mode="grid-constant"
        )
        np.testing.assert_allclose(piece.x, expected, atol=1e-5)


def test_each_permuted_fragment_has_its_own_order_and_keeps_pixels_whole():
    probe = np.arange(40).reshape(1, 5, 4, 2)
    fragments = pickle.loads(pickle.dumps(fragment(images(9), "permuted", 3)))
    pixels = [piece.transform(probe).reshape(20, 2).tolist() for piece in fragments]
    assert all(sorted(order) == probe.reshape(20, 2).tolist() for order in pixels)
    assert pixels[0] != pixels[1] != pixels[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("shiftd",), "Did you mean 'shifted'"),
        (("rotated",), "for images"),
        (("column",), "`by="),
        (("random", 7), "from 1 to 6"),
        (("random", 0), "from 1 to 6"),
    ],
)
def test_impossible_cuts(arguments, message):
    with pytest.raises(DataError, match=message):
        fragment(Dataset("made", np.zeros((6, 2)), None), *arguments)
