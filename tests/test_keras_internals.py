"""Each private part of Keras that the package uses still does what the package needs."""

import threading

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from keras_shift.compat import internals


def test_all_layers_finds_nested_and_shared_layers_once():
    dense = layers.Dense(2)
    inner = layers.TimeDistributed(dense)
    outer = keras.Sequential([inner, keras.Sequential([dense])])
    assert [layer for layer in internals.all_layers(outer) if layer is dense] == [dense]


def test_masks_are_read_and_reach_the_loss():
    masked = layers.Masking()(tf.constant([[[1.0], [0.0]]]))
    assert internals.mask_of(masked).numpy().tolist() == [[True, False]]
    y_pred = tf.constant([[[1.0], [9.0]]])
    internals.set_mask(y_pred, internals.mask_of(masked))
    np.testing.assert_allclose(keras.losses.MeanSquaredError()(0 * y_pred, y_pred), 1, rtol=1e-5)


def test_activations_keep_their_logits():
    logits = tf.constant([[1.0, 90.0]])
    for name in ("softmax", "sigmoid"):
        np.testing.assert_array_equal(internals.logits_of(layers.Activation(name)(logits)), logits)


def test_a_compiled_model_is_built_and_taken_apart():
    x = keras.Input((3,))
    model = keras.Model(x, {"a": layers.Dense(1)(x), "b": layers.Dense(2)(x)})
    model.compile("adam", {"a": "mse", "b": "mae"}, loss_weights={"a": 1.0, "b": 0.5})
    labels = {"a": keras.KerasTensor((None, 1)), "b": keras.KerasTensor((None, 2))}
    internals.build_for(model, (x, labels, None))
    assert model.optimizer.built
    found = [(path, loss.fn, weight) for path, loss, weight in internals.compiled_losses(model)]
    assert found == [
        (("a",), keras.losses.mean_squared_error, 1.0),
        (("b",), keras.losses.mean_absolute_error, 0.5),
    ]
    assert [each.name for each in internals.output_loss_trackers(model)] == ["a_loss", "b_loss"]

    tracker = internals.loss_tracker(model)
    assert tracker.name == "loss"
    model.compile("adam", "mse")
    assert internals.loss_tracker(model) is not tracker


def test_threads_keep_their_own_added_losses():
    layer = layers.ActivityRegularization(l1=1.0)
    with internals.losses_per_thread(layer):
        layer(tf.constant([[1.0]]))
        other = threading.Thread(target=layer, args=(tf.constant([[5.0]]),))
        other.start()
        other.join()
        assert [float(loss) for loss in layer.losses] == [1.0]
    assert layer.losses == []
