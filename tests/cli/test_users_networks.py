import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers
from scipy.special import softmax

import keras_shift as ks
from keras_shift.cli.compare import network_names, networks

X = np.random.default_rng(0).normal(size=(5, 3)).astype("float32")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def saved(*last):
    model = keras.Sequential([keras.Input((3,)), layers.Dense(4, "tanh"), *last])
    model.save("my.keras")
    return model


@pytest.mark.parametrize(
    "last",
    [
        lambda: [layers.Dense(2, "softmax")],
        lambda: [layers.Dense(2), layers.Softmax()],
        lambda: [keras.Sequential([layers.Dense(2), layers.Activation("softmax")])],
        lambda: [layers.Dense(1, "sigmoid")],
    ],
)
def test_a_file_keeps_its_predictions_and_gives_logits(last):
    expected = np.asarray(saved(*last())(X))[:, -1]
    network = networks.build("my.keras", (3,), 2)
    np.testing.assert_allclose(softmax(network(X), axis=1)[:, 1], expected, atol=1e-6)
    network.save("again.keras")
    np.testing.assert_allclose(keras.saving.load_model("again.keras")(X), network(X), atol=1e-6)


def test_our_models_give_their_network():
    model = ks.DistributedModel(saved(layers.Dense(2)))
    model(X)
    model.save("my.keras")
    assert type(networks.build("my.keras", (3,), 2)) is keras.Sequential


@pytest.mark.parametrize("module", ["my_nets", "my_nets.py"])
def test_a_function_is_told_the_shapes(module):
    source = Path("my_nets.py")
    source.write_text(
        "import keras\n"
        "def wide(shape, outputs): return keras.Sequential([keras.layers.Dense(outputs)])\n"
        "def fixed(): return wide(None, 7)\n"
    )
    sys.path_importer_cache.clear()
    sys.modules.pop("my_nets", None)
    for name in ("wide", "fixed"):
        assert networks.build(f"{module}:{name}", (3,), 7).count_params() == 28
    before = network_names.checksum(f"{module}:wide")
    source.write_text(source.read_text().replace("7", "8"))
    assert network_names.checksum(f"{module}:wide") != before


def test_layers_that_a_function_keeps_are_not_trained():
    Path("kept_nets.py").write_text(
        "import keras\n"
        "BASE = keras.layers.Dense(2, 'softmax')\n"
        "def build(): return keras.Sequential([BASE])\n"
    )
    sys.path_importer_cache.clear()
    first = networks.build("kept_nets:build", (3,), 2)
    before = np.asarray(first(X))
    first.set_weights([weight + 1 for weight in first.get_weights()])
    np.testing.assert_array_equal(networks.build("kept_nets:build", (3,), 2)(X), before)
    assert sys.modules.pop("kept_nets").BASE.activation is keras.activations.softmax


@pytest.mark.parametrize(
    ("name", "shape", "outputs", "message"),
    [
        ("my.keras", (5,), 2, r"rows have shape \(5,\)"),
        ("my.keras", (3,), 4, r"needs \(4,\)"),
        ("absent.keras", (3,), 2, "no file absent.keras"),
        ("damaged.keras", (3,), 2, "damaged.keras failed"),
        ("absent_module:f", (3,), 2, "cannot import absent_module"),
        ("math:absent", (3,), 2, "no function absent"),
        ("operator:eq", (3,), 2, "not a Keras model"),
    ],
)
def test_a_network_that_does_not_fit_is_refused(name, shape, outputs, message):
    saved(layers.Dense(2))
    Path("damaged.keras").write_text("no archive")
    with pytest.raises(ValueError, match=message):
        networks.build(name, shape, outputs)
