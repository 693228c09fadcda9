"""A file from another site builds only what is allowed, and no more than it stores."""

import io
import json
import zipfile

import h5py
import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers, ops

import keras_shift as ks
from keras_shift.data import DataError

ROWS = np.random.default_rng(0).normal(size=(40, 2)).astype("float32")
TABLE = pd.DataFrame(ROWS, columns=["class_name", "config"]).assign(y=ROWS[:, 0] > 0)


def started(*middle):
    network = keras.Sequential([keras.Input((2,)), *middle, layers.Dense(2)])
    return ks.TabularModel.start(TABLE, network, target="y")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    started(layers.Dense(3)).save(path := tmp_path_factory.mktemp("files") / "sound.keras")
    return path


@pytest.fixture
def changed(saved, tmp_path):
    """A copy of the sound file, after functions have changed its config and weights in place."""

    def write(config=lambda _: None, weights=lambda _: None, keras_version=keras.__version__):
        with zipfile.ZipFile(saved) as archive:
            config(found := json.loads(archive.read("config.json")))
            with h5py.File(arrays := io.BytesIO(archive.read("model.weights.h5")), "r+") as file:
                weights(file)
        with zipfile.ZipFile(path := tmp_path / "other.keras", "w") as archive:
            archive.writestr("config.json", json.dumps(found))
            archive.writestr("metadata.json", json.dumps({"keras_version": keras_version}))
            archive.writestr("model.weights.h5", arrays.getvalue())
        return path

    return write


def layers_of(config):
    return config["config"]["network"]["config"]["layers"]


def stock(name, module="keras.layers", **arguments):
    return {"module": module, "class_name": name, "config": arguments, "registered_name": None}


def function(module, name):
    return {"module": module, "class_name": "function", "config": name, "registered_name": name}


def activation(module, name):
    return stock("Activation", activation=function(module, name))


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (stock("Lambda", function=function("keras.ops", "abs")), "holds code"),
        (stock("TimeDistributed", layer=stock("Lambda")), "holds code"),
        (stock("Lambda") | {"registered_name": "keras_shift>Pixels"}, "holds code"),
        (stock("TFSMLayer", filepath="served"), "names 'TFSMLayer'"),
        (stock("TorchModuleWrapper", "keras.src.utils.torch_utils"), "names 'TorchModuleWrapper'"),
        ({"class_name": "TFSMLayer", "registered_name": "keras_shift>Pixels"}, "names 'TFSM"),
        (stock("CSVLogger", "keras.callbacks"), "names 'CSVLogger'"),
        (stock("Path", "pathlib"), "names 'Path'"),
        (activation("keras.config", "set_floatx"), "names 'set_floatx'"),
        (activation("keras.activations", "deserialize"), "names 'deserialize'"),
        (activation("builtins", "print"), "names 'print'"),
        (stock("StringLookup", vocabulary="names.txt"), "would read the file 'names.txt'"),
        (stock("__numpy__", value=[""], dtype="S999999999"), "array of an unknown type"),
    ],
)
def test_what_is_not_allowed_never_reaches_keras(changed, monkeypatch, layer, message):
    path = changed(lambda config: layers_of(config).insert(1, layer))
    monkeypatch.setattr(keras.saving, "load_model", lambda *_, **__: pytest.fail("It was read."))
    for opener in (ks.tabular.check_file, ks.TabularModel.load, ks.tabular.load_network):
        with pytest.raises(DataError, match=message):
            opener(path)


def test_the_loss_is_checked_too_unless_it_is_left_out(changed):
    path = changed(lambda config: config["compile_config"].update(loss=function("mine", "loss")))
    with pytest.raises(DataError, match="names 'loss'"):
        ks.TabularModel.load(path)
    assert not ks.tabular.load_network(path).compiled


def declare(file):
    file.create_dataset("vars/more", (10**8,), "float32")


def pack(file):
    file.create_dataset("vars/more", data=np.zeros(100), compression="gzip")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (declare, r"declares 381.5 MiB of arrays, and stores 0.0 MiB"),
        (pack, "packed"),
        (lambda file: file.update(again=file["vars"]), "hold a link"),
        (lambda file: file.update(other=h5py.ExternalLink("other.h5", "/")), "hold a link"),
    ],
)
def test_arrays_must_be_stored_before_they_are_read(changed, change, message):
    with pytest.raises(DataError, match=message):
        ks.tabular.check_file(changed(weights=change))


def test_layers_may_not_ask_for_more_weights_than_the_file_holds(changed):
    add_weight = keras.Layer.add_weight
    path = changed(lambda config: layers_of(config)[1]["config"].update(units=10**7))
    with pytest.raises(DataError, match="ask for 20,000,000 weights"):
        ks.TabularModel.load(path)
    assert keras.Layer.add_weight is add_weight


def test_a_row_may_not_grow_vast(changed):
    detour = [stock("RepeatVector", n=2 * 10**8), stock("GlobalMaxPooling1D")]
    path = changed(lambda config: layers_of(config).extend(detour))
    with pytest.raises(DataError, match="400,000,000 values for one row"):
        ks.TabularModel.load(path)


def test_a_file_that_is_too_new_says_what_wrote_it(changed):
    def later(config, **more):
        assert config["config"]["keras_shift_version"] == ks.__version__
        config["config"].update(keras_shift_version="9.1", **more)
        layers_of(config).append(stock("Unheard"))

    with pytest.raises(DataError, match=r"saved by keras-shift 9\.1 in format version 99"):
        ks.TabularModel.load(changed(lambda config: later(config, format_version=99)))
    with pytest.raises(DataError, match=r"'Unheard'.* keras-shift 9\.1.* Keras 3\.99, and this is"):
        ks.TabularModel.load(changed(later, keras_version="3.99"))


def test_arguments_that_only_another_keras_has_are_left_out(changed, monkeypatch):
    """`make test-install` exchanges real files between the oldest Keras and the newest."""
    loss = keras.losses.SparseCategoricalCrossentropy
    monkeypatch.setattr(loss, "from_config", classmethod(lambda cls, c: seen.update(c) or cls()))

    def smoothed(amount):
        return changed(
            lambda config: config["compile_config"]["loss"]["config"].update(label_smoothing=amount)
        )

    seen = {}
    keras.saving.load_model(smoothed(0.0))
    assert seen["from_logits"] and "label_smoothing" not in seen
    keras.saving.load_model(smoothed(0.1))
    assert seen["label_smoothing"] == 0.1


def test_stock_layers_and_operations_open_and_train(tmp_path):
    inputs = keras.Input((2,))
    x = layers.Dense(4, "gelu", kernel_regularizer="l2", bias_constraint="non_neg")(inputs)
    x = layers.Normalization(mean=np.ones(4), variance=np.full(4, 2.0))(ops.sin(x[..., ::-1]) * 2)
    x = ks.layers.AdaptiveNormalization(prior_size=64)(x + np.ones(4, "float32"))
    model = started(keras.Model(inputs, x)).trained_on(TABLE, 1)
    model.save(tmp_path / "m.keras")
    found = ks.TabularModel.load(tmp_path / "m.keras").predict_proba(TABLE)
    np.testing.assert_array_equal(found, model.predict_proba(TABLE))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("ConvNeXtTiny", "DenseNet121", "EfficientNetB0", "EfficientNetV2B0", "InceptionResNetV2"),
        *("MobileNetV3Small", "NASNetMobile", "ResNet50V2", "Xception"),
    ],
)
def test_keras_applications_open(name, tmp_path):
    network = getattr(keras.applications, name)(weights=None, include_top=False)
    network.save(tmp_path / "m.keras")
    assert ks.tabular.load_network(tmp_path / "m.keras").count_params() == network.count_params()


class Doubled(keras.Layer):
    def call(self, x):
        return 2 * x


def test_a_programs_own_layer_opens_only_where_it_is_registered(tmp_path):
    with keras.saving.custom_object_scope({"Doubled": Doubled}):
        started(Doubled()).save(tmp_path / "m.keras")
        assert type(ks.TabularModel.load(tmp_path / "m.keras").network.layers[0]) is Doubled
    with pytest.raises(DataError, match=r"names 'Doubled'.*register_keras_serializable"):
        ks.TabularModel.load(tmp_path / "m.keras")


def test_a_network_that_no_site_could_open_is_pointed_out(command, tmp_path):
    with pytest.warns(UserWarning, match="No site could open.*Lambda"):
        started(layers.Lambda(ops.abs)).save("m.keras")
    TABLE.to_csv("a.csv", index=False)
    (tmp_path / "with_code.py").write_text(
        "from keras import *\n"
        "def net(): return Sequential([layers.Lambda(ops.abs), layers.Dense(2)])\n"
    )
    for network in ("with_code.py:net", "m.keras"):
        done = command("train", "a.csv", "--target", "y", "--network", network, "--out", "n.keras")
        assert (done.status, "Lambda" in done.err) == (2, True)


def test_a_reference_that_unpacks_out_of_all_proportion_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("keras_shift.data.tables.limits.FREELY_INFLATED", 0)
    np.savez_compressed(tmp_path / "r.npz", kind="ClassStatistics", more=np.zeros(10**6))
    with pytest.raises(ValueError, match="damaged") as refusal:
        ks.ClassStatistics.load(tmp_path / "r.npz")
    assert "too large" in str(refusal.value.__cause__)
