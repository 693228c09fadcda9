"""Each private part of Keras that the package uses still does what the package needs."""

import threading

import keras
import numpy as np
import pytest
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


def test_own_weights_keep_their_order_and_can_be_added_and_dropped():
    layer = layers.Dense(2)
    layer.build((None, 3))
    layer.trainable = False
    added = internals.add_state(layer, "count")
    assert [weight.name for weight in internals.own_weights(layer)] == ["kernel", "bias", "count"]
    internals.drop_weight(layer, added)
    assert len(layer.weights) == 2


@pytest.mark.parametrize(
    ("layer", "name"),
    [
        (layers.Dense(2), "kernel"),
        (layers.Conv1D(2, 2), "kernel"),
        (layers.EinsumDense("abc,cde->abde", (None, 2, 2)), "kernel"),
        (layers.Embedding(5, 2), "embeddings"),
    ],
)
def test_an_adapter_gives_the_weight_that_the_layer_computes_with(layer, name):
    layer.build((None, 4, 3))
    layer.enable_lora(2, lora_alpha=6, b_initializer="ones")
    ((base, a, b, scale),) = internals.adapters(layer)
    expected = base.numpy() + scale * a.numpy() @ b.numpy()
    np.testing.assert_allclose(getattr(layer, name), expected, rtol=1e-5)


def test_after_loading_runs_once_the_layers_are_loaded(tmp_path):
    model, seen = keras.Sequential([keras.Input((1,)), layers.Dense(1)]), []
    model.set_weights([np.full((1, 1), 7), np.zeros(1)])
    model.save_weights(tmp_path / "a.weights.h5")  # a file that has no such attribute
    model.set_weights([np.zeros((1, 1)), np.zeros(1)])
    model._hook = internals.AfterLoading(lambda: seen.append(model.get_weights()[0].item()))
    model.load_weights(tmp_path / "a.weights.h5")
    assert seen == [7]


def test_logits_that_are_attached_reach_the_loss():
    probabilities = tf.constant([[0.5, 0.5]])
    internals.set_logits(probabilities, tf.constant([[0.0, 90.0]]))
    assert float(keras.losses.sparse_categorical_crossentropy(np.zeros(1), probabilities)[0]) == 90


def test_the_optimizer_and_the_metrics_are_taken_apart():
    schedule = keras.optimizers.schedules.CosineDecay(0.1, 9)
    inner = keras.optimizers.SGD(schedule)
    model = keras.Sequential([keras.Input((3,)), layers.Dense(1)])
    metrics = ["mae", keras.metrics.R2Score(), keras.metrics.FalsePositives(), lambda y, p: p]
    model.compile(keras.optimizers.LossScaleOptimizer(inner), "mse", metrics=metrics)
    internals.build_for(model, (model.inputs[0], keras.KerasTensor((None, 1)), None))
    assert internals.inner_optimizer(model.optimizer) is inner
    assert internals.schedule_of(model.optimizer) is schedule
    assert internals.schedule_of(keras.optimizers.SGD()) is None
    assert list(map(id, internals.updated_by(model.optimizer))) == list(map(id, model.weights))
    assert internals.compile_arguments(model)["loss"] == "mse"
    names = ["loss", *(metric.name for metric in model.metrics[1].metrics)]
    directions = [internals.higher_is_better(model, name) for name in names]
    assert directions == [False, False, True, False, None]
    assert internals.higher_is_better(model, "output_a_r2_score")
    fresh = internals.fresh_optimizer(model.optimizer)
    assert (fresh.built, internals.schedule_of(fresh)) == (False, schedule)
    assert internals.optimizer_config(model.optimizer)["class"] is keras.optimizers.SGD
