"""Distributed datasets in one process. `tests/models/test_distributed.py` has two workers."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from sharing import shared_out, two_shares

import keras_shift as ks
from keras_shift.compat.shares import Shares
from reference import SPARSE, assert_penalty_is, fisher_model, gauss_newton, mlp, table

X, Y = table(19)
ROWS = tf.data.Dataset.from_tensor_slices((X, Y))


def test_the_fisher_and_the_moments_are_those_of_all_the_shares(mirrored):
    with mirrored.scope():
        model = fisher_model(structure="full", rehearsal="moments", measure_on="rows")
    model.consolidate(shared_out(mirrored, (X, Y * 0), 17))
    assert model.contents().rows == 19
    plain = mlp()
    assert_penalty_is(model, gauss_newton(plain, X))
    (moments,) = model.kept_for_rehearsal().components
    assert moments.weight == 19
    alone = fisher_model(rehearsal="moments")
    alone.consolidate(X, Y * 0)
    np.testing.assert_allclose(
        moments.mean, alone.kept_for_rehearsal().components[0].mean, atol=1e-6
    )


@pytest.mark.parametrize(
    ("distribute", "sizes"),
    [
        (lambda s: s.distribute_datasets_from_function(lambda _: ROWS.batch(8)), [[8, 8], [3, 0]]),
        (lambda s: s.experimental_distribute_dataset(ROWS.batch(18)), [[9, 9], [1, 0]]),
        (  # TensorFlow's own iterator drops the third batch
            lambda s: s.distribute_datasets_from_function(lambda _: ROWS.batch(6, True)),
            [[6, 6], [6, 0]],
        ),
    ],
)
def test_every_row_is_read_once_and_in_order(distribute, sizes, mirrored):
    shares = Shares.of(distribute(mirrored))
    steps = list(shares)
    assert [step.sizes.tolist() for step in steps] == sizes
    assert shares.length in (2, None)
    x = np.concatenate([step.gathered()[0][0] for step in steps])
    np.testing.assert_array_equal(x, X[: np.sum(sizes)])


def test_text_and_ragged_and_sparse_rows_are_lent_to_a_replica_that_has_none(mirrored):
    rows = tf.constant(["a", "b\0", ""]), tf.ragged.constant([[1], [], [2, 3]]), tf.sparse.eye(3)
    share = tf.data.Dataset.from_tensor_slices(rows).batch(3)
    (step,) = Shares.of(two_shares(mirrored, share.take(0), share))
    _, (text, ragged, sparse) = step.for_replicas().batches
    assert text.tolist() == [b"b\0", b""]
    assert ragged.to_list() == [[], [2, 3]]
    np.testing.assert_array_equal(tf.sparse.to_dense(sparse), np.eye(3)[1:])


def test_predict_and_evaluate_before_any_fit_and_then_endless_shares(mirrored):
    with mirrored.scope():
        model = ks.DistributedModel(mlp())
        model.compile("sgd", SPARSE)
    shares = mirrored.distribute_datasets_from_function(lambda _: ROWS.batch(4))
    logits = mlp()(X)
    np.testing.assert_allclose(model.predict(shares, verbose=0), logits, atol=1e-6)
    assert model.evaluate(shares, verbose=0) == pytest.approx(float(SPARSE(Y, logits)), rel=1e-5)
    endless = two_shares(mirrored, ROWS.batch(4), ROWS.batch(4).repeat())
    model.fit(endless, epochs=2, steps_per_epoch=4, verbose=0)
    assert model.optimizer.iterations == 8


def test_a_dataset_that_is_distributed_over_one_replica_is_a_plain_one():
    strategy = tf.distribute.OneDeviceStrategy("CPU:0")
    model = fisher_model()
    model.consolidate(strategy.distribute_datasets_from_function(lambda _: ROWS.batch(4)))
    assert model.contents().rows == 19


@pytest.mark.parametrize(
    ("share", "message"),
    [
        (ROWS.batch(4).take(0), "empty"),
        (ROWS, "single rows"),
        (ROWS.batch(4), "inside the scope"),
    ],
)
def test_unfit_shares_are_refused(share, message, mirrored):
    model = ks.DistributedModel(keras.Sequential([keras.layers.Dense(3)]))
    model.compile("sgd", SPARSE)
    with pytest.raises(ValueError, match=message):
        model.fit(mirrored.distribute_datasets_from_function(lambda _: share))
