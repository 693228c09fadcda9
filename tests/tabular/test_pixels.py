"""Each network gets the pixels that it was made for."""

import keras
import numpy as np
import pytest
from keras import applications, layers

import keras_shift as ks
from keras_shift.tabular import pixels

X = np.random.default_rng(0).random((32, 4, 4, 3), np.float32)


def pictures(x=X):
    return ks.data.Dataset("scans", x, np.arange(len(x)) % 2, class_names=("no", "yes"))


def network(*first, shape=(4, 4, 3), name=None):
    return keras.Sequential(
        [keras.Input(shape), *first, layers.Flatten(), layers.Dense(2)], name=name
    )


def outputs(model, x):
    return model.network(model.coding.scale(x))


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("resnet50", applications.resnet50),
        ("vgg16", applications.vgg16),
        ("resnet50v2", applications.resnet_v2),
        ("mobilenetv2_1.00_224", applications.mobilenet_v2),
        ("xception", applications.xception),
        ("densenet121", applications.densenet),
    ],
)
def test_a_family_gets_what_its_own_function_gives(name, family):
    own = network(name=name)
    model = ks.TabularModel.start(pictures(), own)
    np.testing.assert_allclose(outputs(model, X), own(family.preprocess_input(255 * X)), atol=1e-3)


@pytest.mark.parametrize(
    ("first", "named", "factor"),
    [
        (lambda: [layers.Rescaling(1 / 255)], None, 255),
        (lambda: [layers.Normalization(mean=120, variance=3600)], None, 255),
        (lambda: [layers.Normalization(mean=0.5, variance=0.1)], None, 1),
        (list, "bytes", 255),
        (lambda: [layers.Rescaling(1 / 255)], "unit", 1),
    ],
)
@pytest.mark.parametrize("stored_up_to", [1, 255])
def test_the_first_layers_or_the_user_give_the_range(first, named, factor, stored_up_to):
    own, stored = network(*first()), stored_up_to * X
    model = ks.TabularModel.start(pictures(stored), own, pixels=named)
    np.testing.assert_allclose(outputs(model, stored), own(factor * X), atol=1e-3)


def test_a_network_that_tells_nothing_gets_standardised_pixels():
    own = network()
    model = ks.TabularModel.start(pictures(), own)
    assert model.network is own and abs(model.coding.scale(X).mean()) < 0.2


def test_our_own_networks_are_of_no_family():
    own = ks.networks.vgg19((32, 32, 3), 2, width=0.05)
    assert own.name == "vgg19" and pixels.expected_by(own) is None


def test_channels_and_sizes_are_converted():
    grey, own = np.full((32, 2, 2, 1), X[:, :1, :1, :1]), network()
    model = ks.TabularModel.start(pictures(grey), own, pixels="unit")
    np.testing.assert_allclose(outputs(model, grey), own(np.tile(grey, (1, 2, 2, 3))), atol=1e-5)

    own = network(shape=(4, 4, 1))
    model = ks.TabularModel.start(pictures(), own, pixels="unit")
    np.testing.assert_allclose(outputs(model, X), own(X @ [[0.299], [0.587], [0.114]]), atol=1e-5)


@pytest.mark.parametrize(
    ("data", "shape", "named", "message"),
    [
        (pictures(), (4, 4, 3), "0-255", "must be one of"),
        (pictures(), (4, 4, 5), "unit", "takes 5 channels"),
        (pictures(), (4, 4, 1), "torch", "is for colour"),
        (pictures(4000 * X), (4, 4, 3), "bytes", "range is unknown"),
        ("haberman", (3,), "unit", "is for pictures"),
    ],
)
def test_what_cannot_be_converted_is_refused(data, shape, named, message):
    with pytest.raises(ValueError, match=message):
        ks.TabularModel.start(data, network(shape=shape), pixels=named)


def test_the_layer_keeps_the_type_of_mixed_precision():
    layer = pixels.Pixels((8, 8, 3), *pixels.RANGES["caffe"], dtype="mixed_bfloat16")
    assert layer(X[..., :1]).dtype == "bfloat16"
