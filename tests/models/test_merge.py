"""`merge`: exact where a closed form exists, and loud where the sites do not belong together."""

import keras
import numpy as np
import pytest
from keras import layers
from keras.optimizers import Adam

import keras_shift as ks
from keras_shift.models import student
from reference import (
    SPARSE,
    assert_same_weights,
    blobs,
    exact_model,
    fisher_model,
    flat,
    mlp,
    penalty_after,
    state,
    table,
)

RNG = np.random.default_rng(0)
XS = [RNG.normal(shift, 1, (rows, 3)) for shift, rows in ((0, 40), (1, 2), (-2, 900), (1, 30))]
PARTS = [(x, x @ RNG.normal(size=(3, 2)) + RNG.normal(size=(len(x), 2))) for x in XS]


def least_squares(*parts):
    x, y = map(np.concatenate, zip(*parts, strict=True))
    return np.linalg.lstsq(np.column_stack([x, np.ones(len(x))]), y)[0]


def solved(model, part, earlier=()):
    """A copy of `model` that has learned `part` to convergence."""
    site, solution = model.copy(), least_squares(*earlier, part)
    site.network.set_weights([solution[:-1], solution[-1]])
    site.consolidate(*part)
    return site


def linear(structure):
    return exact_model(
        keras.Sequential([keras.Input((3,)), layers.Dense(2)]), "mse", structure=structure
    )


@pytest.mark.parametrize("structure", ["full", "kronecker"])
def test_least_squares_sites_merge_to_the_pooled_solution(structure):
    sites = [solved(linear(structure), part) for part in PARTS]
    heirs = [solved(sites[0], part, PARTS[:1]) for part in PARTS[1:]]
    merges = [
        ks.merge(sites, verbose=0),
        ks.merge(heirs, base=sites[0], verbose=0),
        ks.merge([ks.merge(sites[:2], verbose=0), ks.merge(sites[2:], verbose=0)], verbose=0),
    ]
    design = np.column_stack([np.concatenate(XS), np.ones(972)])
    move = RNG.normal(size=(4, 2))
    for merged in merges:
        np.testing.assert_allclose(
            np.vstack(merged.network.get_weights()), least_squares(*PARTS), atol=2e-5
        )
        assert (merged.contents().rows, merged.contents().fragments) == (972, 4)
        expected = np.sum(np.square(design @ move)) / 2 / 243  # over the mean fragment's rows
        assert penalty_after(merged, move.ravel()) == pytest.approx(expected, rel=1e-4)


def test_the_diagonal_merge_weighs_each_weight_by_its_fisher():
    sites = [solved(linear("diagonal"), part) for part in PARTS[::2]]
    fishers = [flat(s.fisher_diagonal()) * s.contents().rows for s in sites]
    expected = np.average([flat(s.network.get_weights()) for s in sites], 0, fishers)
    np.testing.assert_allclose(
        flat(ks.merge(sites, verbose=0).network.get_weights()), expected, atol=1e-5
    )


def test_moving_statistics_are_pooled_with_the_variance_between_sites():
    def site(start, x, seen):
        model = start.copy()
        model.network.set_weights([np.ones(4), np.zeros(4), seen.mean(0), seen.var(0)])
        model.consolidate(x, x)
        return model

    xs = [table(90)[0], 2 * table(30, 1)[0] + 6, table(40, 2)[0] - 3]
    start = fisher_model(keras.Sequential([keras.Input((4,)), layers.BatchNormalization()]), "mse")
    sites = [site(start, x, x) for x in xs]
    heirs = [site(sites[0], x, np.concatenate([xs[0], x])) for x in xs[1:]]
    pooled = np.concatenate(xs)
    for merged in (ks.merge(sites, verbose=0), ks.merge(heirs, sites[0], verbose=0)):
        found = merged.network.get_weights()[2:]
        np.testing.assert_allclose(found, [pooled.mean(0), pooled.var(0)], atol=1e-4)


def test_sites_that_trained_adapters_merge_unless_their_kernels_differ():
    def site(seed, shift):
        network = mlp(seed=seed)
        network.layers[0].enable_lora(2, b_initializer=keras.initializers.Constant(shift))
        model = fisher_model(network)
        model.consolidate(*table(20))
        return model

    first = site(0, 0.1)
    assert ks.merge([first, site(0, 0.2)], verbose=0).contents().fragments == 2
    with pytest.raises(ValueError, match=r"frozen weight 0\.kernel"):
        ks.merge([first, site(1, 0.2)])


def trained_sites(rehearsal):
    network = mlp(4, hidden=[layers.BatchNormalization(momentum=0.9)])
    model = fisher_model(network, optimizer=Adam(0.02), rehearsal=rehearsal, seed=0)
    start, sites = network.get_weights(), []
    for part in (blobs(320, [0, 1]), blobs(32, [2], 1), blobs(96, [3, 0], 2)):
        model.reset()
        network.set_weights(start)
        model.fit_fragments([part], 10, verbose=0)
        sites.append(model.copy())
    return sites


@pytest.fixture(scope="module")
def sites():
    return trained_sites("moments")


def accuracy(model):
    x, y = blobs(400, [0, 1, 2, 3], 9)
    return np.mean(np.argmax(model(x), -1) == y)


def test_sites_that_lack_classes_merge_in_any_order_and_go_on(sites, tmp_path, capsys):
    before = [state(site) for site in sites]
    merged = ks.merge(sites)
    assert "Merging the weights of 3 models" in capsys.readouterr().out
    assert accuracy(merged) > 0.95 > 0.6 > max(map(accuracy, sites))
    assert_same_weights(merged, ks.merge(sites[::-1], verbose=0), atol=0)
    for site, expected in zip(sites, before, strict=True):
        np.testing.assert_array_equal(state(site), expected)

    merged.save(tmp_path / "merged.keras")
    heirs = [keras.saving.load_model(tmp_path / "merged.keras"), merged.copy()]
    for label, heir in enumerate(heirs):
        heir.fit_fragments([blobs(32, [label], 5)], 3, verbose=0)
    with pytest.raises(ValueError, match="as `base`"):
        ks.merge(heirs)
    again = ks.merge(heirs, base=merged, verbose=0)
    assert accuracy(again) > 0.95
    assert again.contents().rows == again.kept_for_rehearsal().weight == 448 + 64


def test_kept_rows_are_rehearsed():
    assert accuracy(ks.merge(trained_sites("rows"), verbose=0)) > 0.95


def test_sites_that_do_not_belong_together_are_noticed(sites):
    def site(network, **settings):
        model = fisher_model(network, **settings)
        model.consolidate(*table(20))
        return model

    one, relu = site(mlp()), mlp()
    relu.layers[0].activation = keras.activations.relu
    for models, base, message in [
        ([], None, "list of `FisherModel`s"),
        (one, None, "list of `FisherModel`s"),
        ([one.network], None, "list of `FisherModel`s"),
        ([sites[0], sites[1], sites[0].copy()], None, "Model 3 is Model 1 again"),
        ([one, fisher_model()], None, "not been built"),
        ([one, sites[0]], None, "another architecture"),
        ([one, site(relu)], None, "another architecture"),
        ([one, site(mlp(), structure="diagonal")], None, "same `structure`"),
        (sites[:2], sites[2], "did not go on from `base`"),
    ]:
        with pytest.raises(ValueError, match=message):
            ks.merge(models, base)
    with pytest.warns(UserWarning, match="did not start from the same weights"):
        ks.merge([one, site(mlp(seed=1))], verbose=0)
    doubled = one.copy()
    doubled.reset()
    doubled.compile("adam", SPARSE, loss_weights=[2.0])
    doubled.consolidate(*table(20, 1))
    with pytest.warns(UserWarning, match="different losses"):
        ks.merge([one, doubled], verbose=0)


def test_sites_that_padded_to_other_lengths_are_refused():
    pooling = [keras.Input((None, 1)), layers.GlobalAveragePooling1D(), layers.Dense(3)]
    sites = [fisher_model(keras.Sequential(pooling), rehearsal="rows") for _ in range(2)]
    x, y = table(20)
    for site, length in zip(sites, (3, 4), strict=True):
        site.consolidate(x[:, :length, None], y)
    with pytest.raises(ValueError, match="Pad every site's inputs alike"):
        ks.merge(sites)


def test_a_wide_layer_with_few_rows_stays_nearer_the_average():
    """Against the dense solution, with a ridge of the inputs over the rows."""
    start = fisher_model(mlp(), structure="diagonal")
    sites = [start.copy(), start.copy()]
    for seed, site in enumerate(sites):
        site.network.set_weights([w + 0.05 * seed for w in site.network.get_weights()])
        site.consolidate(*table(10, seed))
    fishers = np.array([site.fisher_diagonal()[0] for site in sites])  # of the first kernel
    kernels = np.array([site.network.get_weights()[0] for site in sites])
    ridge = 4 / 20 * fishers.sum(0).mean()
    expected = ((fishers * kernels).sum(0) + ridge * kernels.mean(0)) / (fishers.sum(0) + ridge)
    merged = ks.merge(sites, verbose=0)
    np.testing.assert_allclose(merged.network.get_weights()[0], expected, atol=1e-5)


def test_a_second_merge_traces_nothing_unless_the_network_differs(monkeypatch):
    def merged(seed, rate=0.1, kind=layers.Dropout):
        start = fisher_model(mlp(4, hidden=[kind(rate, seed=1)], seed=seed), rehearsal="moments")
        sites = [start.copy(), start.copy()]
        for site, classes in zip(sites, ([0, 1], [2, 3]), strict=True):
            site.consolidate(*blobs(40, classes))
        return ks.merge(sites, verbose=0)

    traces, loss = [], student.rehearsal_loss
    monkeypatch.setattr(student, "_latest", {})
    monkeypatch.setattr(student, "rehearsal_loss", lambda *a: traces.append(1) or loss(*a))
    first, _, again = merged(0), merged(1), merged(0)
    assert len(traces) == 1
    assert_same_weights(first, again, atol=0)
    merged(0, rate=0.5)
    assert len(traces) == 2
    own = type("Own", (layers.Dropout,), {"__module__": __name__})
    assert_same_weights(merged(0, kind=own), merged(0, kind=own))
    assert len(traces) == 4  # a layer of the user's could have changed in any way
