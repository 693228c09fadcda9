"""Models on a pretrained network, for pictures and for text."""

import sys
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import keras_shift as ks
import stand_ins
from keras_shift.tabular.backbones import text_layers, tuning
from stand_ins import tickets


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    return stand_ins.write_pictures(folder, ["dark", "pale"])


@pytest.fixture(scope="module")
def desk():
    """A model of text and two columns, after two sites with different classes."""
    first = tickets(["billing", "login"])
    start = ks.TabularModel.start(
        first, target="intent", text="body", backbone=stand_ins.for_text()
    )
    options = {"epochs": 20, "learning_rate": 0.02}
    return start.trained_on(first, **options).trained_on(tickets(["post"], 1), **options)


def test_text_is_learned_in_turn(desk):
    new = tickets(stand_ins.WORDS, 2)
    assert (desk.predict(new) == new["intent"]).mean() > 0.9
    assert desk.contents().rehearsal_at == "features"


def test_the_head_takes_the_texts_mean_and_the_scaled_columns(desk):
    rows = tickets(["post"], 3)[:2].assign(body=["späť parcel", "my refund again please"])
    x = desk.labelled(rows).x
    alone = [np.mean(stand_ins.for_text()(tf.constant([each]))[0], 0) for each in rows["body"]]
    expected = np.hstack([alone, desk.coding.scale(x)[:, -3:]])
    np.testing.assert_allclose(desk.features(x), expected, atol=1e-5)


def test_the_file_holds_no_text_and_predicts_alike(desk, tmp_path):
    desk.save(tmp_path / "desk.keras")
    with zipfile.ZipFile(tmp_path / "desk.keras") as archive:
        assert not any(stand_ins.SECRET.encode() in archive.read(n) for n in archive.namelist())
    loaded, new = ks.TabularModel.load(tmp_path / "desk.keras"), tickets(stand_ins.WORDS, 2)
    scaler = loaded.coding.scaler
    assert not scaler.mean_[:-3].any() and (scaler.scale_[:-3] == 1).all()
    assert loaded.draw(2)[0].shape == (2, 16 + 3)
    np.testing.assert_allclose(loaded.predict_proba(new), desk.predict_proba(new), atol=1e-6)


def test_the_served_model_reads_text_as_the_file_does(desk, tmp_path):
    rows = tickets(["post"], 3)[:5]
    rows["body"] = ["späť parcel", "", "refund " + "ä" * 600, " N/A", "\u00a0par\0cel\ufeff"]
    with pytest.warns(ks.data.DataWarning, match="first 1,024 bytes of 1 longer text"):
        expected = desk.predict_proba(rows)
    desk.export(tmp_path / "served")
    served = tf.saved_model.load(tmp_path / "served").signatures["serving_default"]
    answer = served(
        body=tf.constant(list(rows["body"])),
        age=tf.constant(rows["age"], tf.float32),
        plan=tf.constant(list(rows["plan"])),
    )
    np.testing.assert_allclose(answer["probabilities"], expected, atol=1e-5)


def test_several_columns_are_one_text():
    rows = tickets(["post"])[:2].assign(title=["Où?", None], body=["a" * 1023 + "ä", "12"])
    with pytest.warns(ks.data.DataWarning):
        dataset = ks.data.load(rows, "intent", text=["title", "body"], drop="age,plan")
    texts = text_layers.Text([1024, 0])(dataset.x).numpy()
    assert list(texts) == [("Où? " + "a" * 1023).encode(), b" 12"]


def test_tokens_are_cut_to_the_longest_text():
    class Preprocessor(keras.Layer):
        def call(self, texts):
            mask = tf.sequence_mask(tf.strings.length(texts), 9)
            return {"token_ids": 7 * tf.cast(mask, tf.int32), "padding_mask": mask, "other": mask}

    tokens = text_layers.Tokens(Preprocessor(), ["token_ids"])(tf.constant(["a", "abc"]))
    assert {k: v.numpy().tolist() for k, v in tokens.items()} == {"token_ids": [[7, 0, 0], [7] * 3]}


def test_only_fine_tuning_moves_the_backbone_and_only_its_last_stage(scans, tmp_path):
    own = stand_ins.for_pictures()

    def moved(model):
        pairs = zip(own.layers, model.network.get_layer("backbone").network.layers, strict=True)
        weights = ((a.name, zip(a.get_weights(), b.get_weights(), strict=True)) for a, b in pairs)
        return [name for name, both in weights if not all(np.array_equal(*each) for each in both)]

    start = ks.TabularModel.start(scans, backbone=own)
    tuned = start.trained_on(scans, fine_tune=True)
    assert moved(tuned) == ["stage1"] and not moved(start) and len(own.trainable_weights) == 8
    assert float(tuned.optimizer.learning_rate) == pytest.approx(1e-4)

    tuned.save(tmp_path / "tuned.keras")
    later = stand_ins.write_pictures(tmp_path / "later", ["dark", "pale"], 1)
    frozen = ks.TabularModel.load(tmp_path / "tuned.keras").trained_on(later, epochs=1)
    own = tuned.network.get_layer("backbone").network
    assert not moved(frozen) and float(frozen.optimizer.learning_rate) == pytest.approx(1e-3)


def test_the_backbones_dropout_stays_off(scans):
    network, x = (
        ks.TabularModel.start(scans, backbone=stand_ins.for_pictures()).network,
        np.ones((4, 8, 8, 1)),
    )
    np.testing.assert_array_equal(network(x, training=True), network(x, training=False))


def test_the_last_stage_has_its_shortcut_and_a_transformer_its_last_two_blocks():
    x = inputs = keras.Input((8, 8, 3))
    for stage, width in (("a", 4), ("b", 8)):
        main = layers.Conv2D(width, 1, 2, name=f"{stage}1")(x)
        main = layers.Conv2D(width, 1, name=f"{stage}2")(main)
        x = main + layers.Conv2D(width, 1, 2, name=f"{stage}0")(x)
    last = tuning.last_stage(keras.Model(inputs, layers.MaxPooling2D()(x)))
    assert {layer.name for layer in last if layer.weights} == {"b0", "b1", "b2"}

    class Block(keras.Layer):
        def build(self, shape):
            self.attention = layers.MultiHeadAttention(1, 2)

        def call(self, x):
            return self.attention(x, x)

    blocks = [Block() for _ in range(3)]
    encoder = keras.Sequential([keras.Input((2, 2)), *blocks, layers.Dense(2)])
    assert tuning.last_stage(encoder) == blocks[1:]


def test_an_application_is_found_by_name_and_small_pictures_are_enlarged(scans, monkeypatch):
    def dense_net(include_top, input_shape):
        return keras.Sequential([keras.Input(input_shape), layers.Identity()], name="densenet121")

    monkeypatch.setattr(keras.applications, "DenseNet121", dense_net)
    model = ks.TabularModel.start(scans, backbone="densenet121")
    assert model.network.get_layer("pixels").output.shape == (None, 96, 96, 3)
    expected = keras.applications.densenet.preprocess_input(np.full((1, 1, 1, 3), 51.0))
    np.testing.assert_allclose(model.features(np.full((1, 8, 8, 1), 0.2)), expected[0, 0], 1e-3)


def test_a_classifier_loses_its_top_and_an_unknown_range_is_pointed_out(scans):
    own = keras.Sequential(
        [keras.Input((8, 8, 1)), layers.Flatten(), layers.Dense(5), layers.Dense(3, "softmax")]
    )
    with pytest.warns(ks.data.DataWarning, match="from 0 to 1. `pixels=`"):
        model = ks.TabularModel.start(scans, backbone=own)
    assert model.network.layers[-1].kernel.shape == (5, 2) and own.output_shape == (None, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"text": "body"}, "Text needs a pretrained network"),
        ({"backbone": "ResNet50", "drop": "body"}, "Name the column of text"),
        ({"text": "body", "backbone": "ResNet50"}, "is for pictures"),
        ({"text": "body", "backbone": "ResNet5"}, "ResNet50"),
        ({"text": "body", "backbone": "absent.keras"}, "no file absent.keras"),
        ({"text": "body", "backbone": "hf://a/b"}, r"keras-shift\[hub\]"),
        ({"text": "body", "backbone": stand_ins.for_pictures}, "does not take strings"),
        ({"text": "body", "backbone": stand_ins.for_text, "rehearsal": "rows"}, "no row's text"),
        ({"text": "intent", "backbone": stand_ins.for_text}, "another role"),
        ({"backbone": "ResNet50", "network": stand_ins.for_text}, "not both"),
    ],
)
def test_a_start_that_cannot_work_is_refused(arguments, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    arguments = {name: each() if callable(each) else each for name, each in arguments.items()}
    with pytest.raises(ValueError, match=message):
        ks.TabularModel.start(tickets(["login", "post"]), target="intent", **arguments)


def test_a_file_with_a_preset_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    with zipfile.ZipFile(tmp_path / "hub.keras", "w") as archive:
        archive.writestr("config.json", '{"config": {"network": {"module": "keras_hub.src"}}}')
        archive.writestr("metadata.json", '{"keras_version": "3.15.0"}')
        archive.writestr("model.weights.h5", "")
    with pytest.raises(ks.data.DataError, match=r"keras-shift\[hub\]"):
        ks.TabularModel.load(tmp_path / "hub.keras")
