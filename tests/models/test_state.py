"""State that merging and handing over must notice, and state that they must let pass."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers

import keras_shift as ks

LOGITS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def rows(count, seed=0):
    x = np.random.default_rng(seed).normal(size=(count, 4)).astype("float32")
    return x, (x[:, 1] + x[:, 2] > 0).astype(int)


def model_of(*middle, inputs=None, classes=2, **settings):
    keras.utils.set_random_seed(0)
    inputs = keras.Input((4,)) if inputs is None else inputs
    hidden = middle or [layers.Dense(8, "relu")]
    network = keras.Sequential([inputs, *hidden, layers.Dense(classes)])
    return compiled(ks.FisherModel(network, seed=0, **settings))


def compiled(model):
    model.compile(keras.optimizers.Adam(0.02), LOGITS, jit_compile=False)
    return model


def trained(model, fragment, epochs=5):
    model.fit_fragments([fragment], epochs, verbose=0)
    return model


def measured(model, *fragment):
    model.consolidate(*fragment)
    return model


def accuracy(model, x, y):
    return np.mean(np.argmax(model(x), -1) == y)


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


def named(names, seed=0):
    dataset = tf.data.Dataset.from_tensor_slices(rows(40, seed)).batch(20)
    dataset.class_names = list(names)
    return dataset


def reader_of(words):
    text = layers.TextVectorization(output_mode="multi_hot")
    text.adapt(words)
    return model_of(text, inputs=keras.Input((1,), dtype="string"))


@pytest.mark.filterwarnings("ignore:Only the diagonal")
def test_other_vocabularies_are_refused_in_a_merge_and_in_turn(tmp_path):
    words = np.array(["good"] * 30 + ["bad"] * 10), np.array(["good"] * 10 + ["bad"] * 30)
    fragments = [(tf.constant(each[:, None]), (each == "bad") * 1) for each in words]
    sites = [measured(reader_of(w), *f) for w, f in zip(words, fragments, strict=True)]
    with pytest.raises(ValueError, match="another vocabulary"):
        ks.merge(sites)

    model = measured(reloaded(sites[0], tmp_path), *fragments[1])  # a file changes no vocabulary
    model.network.layers[0].adapt(words[1])
    with pytest.raises(ValueError, match="adapted again"):
        trained(model, fragments[1])
    assert model.contents().fragments == 2


def test_a_vocabulary_may_grow_at_its_end():
    lookup = layers.IntegerLookup(
        5, vocabulary=[7, 8], output_mode="one_hot", pad_to_max_tokens=True
    )
    model = model_of(lookup, inputs=keras.Input((1,), dtype="int64"), measure_on="rows")
    model.consolidate(np.array([[7], [8]]), np.array([0, 1]))
    lookup.set_vocabulary([7, 8, 9])
    assert measured(model, np.array([[9]]), np.array([1])).contents().fragments == 2


@pytest.mark.parametrize(
    "coder",
    [
        lambda k: layers.Rescaling(1 + k),
        lambda k: layers.Normalization(mean=k, variance=1),
    ],
)
def test_sites_that_scale_differently_are_refused(coder):
    sites = [measured(model_of(coder(k)), *rows(20, k)) for k in (0, 1)]
    with pytest.raises(ValueError, match="read their inputs differently"):
        ks.merge(sites)


def test_a_normalization_that_is_adapted_again_is_put_back(tmp_path):
    (x, y), (later, y_later) = rows(200, 1), rows(200, 2)
    later += np.float32([12, 2, 2, 0])
    scale = layers.Normalization()
    scale.adapt(x)
    model = trained(model_of(scale, layers.Dense(16, "relu"), rehearsal="moments"), (x, y))
    model = reloaded(model, tmp_path)
    model.network.layers[0].adapt(later)
    with pytest.warns(UserWarning, match="put back"):
        trained(model, (later, y_later), 30)
    np.testing.assert_array_equal(model.network.layers[0](x), scale(x))
    assert accuracy(model, x, y) > 0.9
    assert accuracy(model, later, y_later) > 0.8


def test_class_names_must_keep_their_labels(tmp_path):
    model = reloaded(measured(model_of(classes=3), named("ab")), tmp_path)
    with pytest.raises(ValueError, match=r"'b' the label 0.*had the label 1"):
        trained(model, named("bc").cache().prefetch(1))
    with pytest.raises(ValueError, match="that label was another class"):
        model.fit(named("cd"))
    model.consolidate(named("bc", 1).map(lambda x, y: (x, y + 1)))
    model.consolidate(named("ABC", 2))
    assert model.contents().fragments == 3

    wider = ks.add_classes(model, 1, positions=[1, 2, 3])
    with pytest.raises(ValueError, match="had the label 1"):
        wider.consolidate(named("abc", 3))
    wider.consolidate(named("_abc", 3))


def test_a_merge_compares_and_keeps_the_names_of_classes_and_columns():
    start = model_of()
    sites = [measured(start.copy(), named(n, seed)) for seed, n in enumerate(["ab", "ab", "bc"])]
    with pytest.raises(ValueError, match="numbered their classes differently"):
        ks.merge(sites)
    with pytest.raises(ValueError, match="class_names"):
        ks.merge(sites[:2], verbose=0).consolidate(named("ba"))

    for seed, columns in enumerate(["wxyz", "xwyz"]):
        x, y = rows(20, seed + 5)
        sites[seed].consolidate(pd.DataFrame(x, columns=list(columns)), y)
    with pytest.raises(ValueError, match="columns in different orders"):
        ks.merge(sites[:2])


@pytest.mark.filterwarnings("ignore:The weight .* was frozen")
@pytest.mark.parametrize(
    ("change", "settings"),
    [
        ("unfreeze", {}),
        pytest.param("unfreeze", {"structure": "kronecker"}, marks=pytest.mark.slow),
        pytest.param("lora", {"rehearsal": "moments"}, marks=pytest.mark.slow),
    ],
)
def test_sites_merge_that_changed_what_trains_after_their_base(change, settings):
    base = model_of(**settings)
    base.network.layers[0].trainable = change != "unfreeze"
    trained(compiled(base), rows(100), 2)
    sites = [base.copy(), base.copy()]
    for seed, site in enumerate(sites, 1):
        site.network.layers[0].trainable = True
        if change == "lora":
            site.network.layers[0].enable_lora(seed)  # of different ranks
        trained(compiled(site), rows(100, seed), 10)
    merged = ks.merge(sites, base=base, verbose=0)
    assert merged.contents().rows == 300
    assert accuracy(merged, *rows(500, 9)) > max(0.9, accuracy(base, *rows(500, 9)))


class Centring(layers.Layer):
    def build(self, shape):
        self.centre = self.add_weight(shape=shape[1:], initializer="zeros", trainable=False)

    def call(self, x, training=False):
        if training:
            self.centre.assign(0.9 * self.centre + 0.1 * keras.ops.mean(x, 0))
        return x - self.centre


def test_a_state_that_training_moves_is_averaged():
    start = model_of(Centring(), layers.Dropout(0.1), rehearsal_at="inputs")
    sites = [trained(start.copy(), rows(count, count), 1) for count in (30, 90)]
    first, second = (site.network.layers[0].centre.numpy() for site in sites)
    merged = ks.merge(sites, verbose=0).network.layers[0].centre.numpy()
    np.testing.assert_allclose(merged, (first + 3 * second) / 4, atol=1e-6)


@pytest.mark.filterwarnings("ignore:No statistics were kept")
def test_sites_without_weight_are_not_taken_for_one_site():
    start = model_of()
    sites = [trained(start.copy(), (*rows(50, seed), np.zeros(50)), 1) for seed in (1, 2)]
    with pytest.raises(ValueError, match="sample weights"):
        ks.merge(sites)


@keras.saving.register_keras_serializable(package="tests")
class OwnNetwork(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense = layers.Dense(2)

    def call(self, x):
        return self.dense(x)


def test_merged_loaded_copied_and_widened_models_export_their_networks_alone(tmp_path):
    start, (x, y) = model_of(), rows(20)
    merged = ks.merge([measured(start.copy(), *rows(20, seed)) for seed in (1, 2)], verbose=0)
    own = reloaded(measured(compiled(ks.FisherModel(OwnNetwork())), x, y), tmp_path)
    models = merged, reloaded(merged, tmp_path), merged.copy(), ks.add_classes(merged, 1), own
    for number, model in enumerate(models):
        model.export(folder := str(tmp_path / str(number)), verbose=False)
        served = tf.saved_model.load(folder)
        np.testing.assert_allclose(served.serve(x), model(x), atol=1e-6)
        assert len(served.variables) == len(model.network.variables)
