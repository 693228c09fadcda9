import dataclasses

import numpy as np
import pytest
from sklearn.metrics import r2_score

import keras_shift as ks
from keras_shift.cli.compare import scoring
from keras_shift.cli.compare.settings import Settings
from keras_shift.cli.compare.task import prepare, selection
from keras_shift.cli.datasets import Source


def task_of(dataset, seed=0, **chosen):
    return prepare(dataset, Settings.suiting(Source.of(dataset), **chosen), seed)


def numbered(rows=200, **more):
    """A regression whose target is the row's number, so that rows can be followed."""
    x = np.random.default_rng(0).normal(size=(rows, 2)).astype("float32")
    return ks.data.Dataset("numbered", x, np.arange(rows, dtype="float32"), **more)


def test_each_row_has_one_role_and_the_seed_decides_which():
    task, again, other = (task_of(numbered(), seed) for seed in (0, 0, 1))
    parts = [*task.training.fragments, task.training.validation, task.test]
    assert len(np.unique(np.concatenate([y for _, y in parts]))) == 200
    assert sum(len(y) for _, y in parts) == 200
    np.testing.assert_array_equal(task.test[0], again.test[0])
    assert not np.array_equal(task.test[0], other.test[0])


def test_only_the_first_fragments_training_rows_set_the_scales():
    dataset = numbered()
    dataset.x[40:] += 3
    (x, y), (later, _) = task_of(dataset, split="order").training.fragments[:2]
    np.testing.assert_allclose(
        [*x.mean(0), y.mean(), *x.std(0), y.std()], [0] * 3 + [1] * 3, 0, 1e-5
    )
    assert later.mean() > 2


def test_columns_that_a_site_lacks_or_holds_constant_stay_finite():
    dataset = numbered()
    dataset.x[:40] = np.nan, 7
    task = task_of(dataset, split="order")
    assert all(np.isfinite(x).all() for x, _ in [*task.training.fragments, task.test])


def test_r2_is_scikit_learns_and_its_parts_average_to_it():
    task = task_of(numbered())
    predictions = task.test[1] + np.random.default_rng(0).normal(0, 0.5, task.test[1].shape)
    tester = scoring.Tester(task)
    whole, parts = tester.scores(predictions)[0], tester.by_fragment(predictions)
    assert whole == pytest.approx(r2_score(task.test[1], predictions), abs=1e-6)
    assert np.average(parts, weights=np.bincount(task.test_fragments)) == pytest.approx(whole)


def test_predictions_that_are_not_finite_get_no_score():
    task = task_of(ks.data.load("pima"))
    with pytest.raises(FloatingPointError, match="diverged"):
        scoring.Tester(task).scores(np.full((len(task.test[0]), 2), np.nan))


def test_an_own_test_set_gets_each_fragments_transform():
    picture = np.random.default_rng(0).random((1, 8, 8, 1), "float32")
    x, y = picture.repeat(30, 0), np.arange(30) % 2
    images = ks.data.Dataset("images", x, y, class_names=("a", "b"), x_test=x[:9], y_test=y[:9])
    task = task_of(images, split="permuted", fragments=3)
    assert task.test_fragments.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    for image, owner in zip(task.test[0], task.test_fragments, strict=True):
        alike = [np.array_equal(image, x[0]) for x, _ in task.training.fragments]
        assert alike == [number == owner for number in range(3)]
    assert task_of(images, split="random").test_fragments is None


def test_each_fold_is_left_out_of_one_fragment_and_test_rows_of_all():
    task = task_of(numbered(), split="folds", fragments=4)
    seen, times = np.unique(
        np.concatenate([y for _, y in task.training.fragments]), return_counts=True
    )
    assert set(times) == {3}
    assert len(np.unique([*seen, *task.test[1][:, 0], *task.training.validation[1][:, 0]])) == 200
    assert len(seen) + len(task.test[1]) + len(task.training.validation[1]) == 200


def test_subsets_and_corruptions_keep_images_with_their_labels():
    y = np.arange(200) % 2
    x = (60 + 120 * y[:, None, None, None] * np.ones((16, 16, 1))).astype("uint8")
    images = ks.data.Dataset("images", x, y, class_names=("a", "b"), x_test=x, y_test=y)
    kept = selection(images, 60, 40, corruption=1)
    for pixels, labels, count in ((kept.x, kept.y, 60), (kept.x_test, kept.y_test, 40)):
        assert len(pixels) == count
        assert (pixels.std(axis=(1, 2, 3)) > 0).mean() > 0.2
        assert np.corrcoef(pixels.mean(axis=(1, 2, 3)), labels)[0, 1] > 0.9
    assert set(np.unique(images.x)) == {60, 180}


def test_the_network_suits_the_data():
    pima = ks.data.load("pima")
    images = ks.data.Dataset("images", np.zeros((9, 28, 28, 1)), np.zeros(9, int))
    sources = Source.of(pima, embedded=True), *map(Source.of, (pima, numbered(5000), images))
    assert [Settings.suiting(each).network for each in sources] == ["4", "32", "100-100", "lenet"]
    assert [Settings.suiting(each).epochs for each in sources] == [100, 50, 29, 50]


def test_the_checksum_follows_values_and_groups():
    changed = numbered()
    changed.x[7, 1] += 1e-3
    grouped = dataclasses.replace(numbered(), groups=np.arange(200) % 2)
    sums = [Source.of(each).checksum for each in (numbered(), numbered(), changed, grouped)]
    assert sums[0] == sums[1]
    assert len(set(sums)) == 3
