"""The first site does not limit the others."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import sparse

import keras_shift as ks
import stand_ins
from keras_shift.models.new_inputs import Change, with_inputs
from keras_shift.tabular import growing

QUICK = {"epochs": 12, "learning_rate": 0.02}

pytestmark = pytest.mark.filterwarnings("ignore::keras_shift.data.DataWarning")


def patients(site, rows=240, seed=0, sodium=140):
    """Each site has its own two drugs. Those named a, and high sodium, make a patient ill."""
    rng = np.random.default_rng([seed, site])
    drug = rng.choice([f"a{site}", f"b{site}"], rows)
    high = rng.normal(size=rows) * (site > 0)
    risk = np.where(np.char.startswith(drug, "a"), 1, -1) + 1.5 * high
    return pd.DataFrame(
        {
            "drug": drug,
            "age": rng.normal(50, 9, rows),
            "sodium": sodium + 4 * high if site else np.nan,
            "ward": rng.choice(["east", "west"], rows) if site == 2 else None,
            "ill": np.where(risk > 0, "yes", "no"),
        }
    )


def accuracy(model, table):
    return (model.predict(table) == table["ill"]).mean()


@pytest.fixture(scope="module")
def start():
    return ks.TabularModel.start(patients(0), target="ill")


@pytest.fixture(scope="module")
def sites(start):
    return [start.trained_on(patients(site), **QUICK) for site in range(3)]


@pytest.fixture(scope="module")
def in_turn(sites):
    return sites[0].trained_on(patients(1), **QUICK).trained_on(patients(2), **QUICK)


def test_later_categories_and_a_column_that_was_empty_are_learned(in_turn):
    assert [accuracy(in_turn, patients(site, 500, 1)) > 0.92 for site in range(3)] == [True] * 3
    assert in_turn.coding.columns[3].categories in (("east", "west"), ("west", "east"))


@pytest.mark.filterwarnings("error::UserWarning", "ignore::keras_shift.data.DataWarning")
def test_sites_that_grew_differently_merge_in_any_order(sites):
    merged = ks.merge(sites, verbose=0)
    assert [accuracy(merged, patients(site, 500, 1)) > 0.92 for site in range(3)] == [True] * 3
    assert growing.joint([each.coding for each in sites[::-1]])[0] == merged.coding


def test_a_grown_model_is_saved_and_served(in_turn, tmp_path):
    in_turn.save(tmp_path / "m.keras")
    model, table = ks.TabularModel.load(tmp_path / "m.keras"), patients(2, 20)
    table.loc[::2, "sodium"] = np.nan
    model.export(tmp_path / "served")
    served = tf.saved_model.load(tmp_path / "served").signatures["serving_default"]
    numbers = {name: tf.constant(table[name], tf.float32) for name in ("age", "sodium")}
    answer = served(
        **numbers, **{name: tf.constant(list(table[name])) for name in ("drug", "ward")}
    )
    np.testing.assert_allclose(answer["probabilities"], in_turn.predict_proba(table), atol=1e-4)


def test_widening_and_rescaling_change_no_earlier_prediction_or_draw(start, sites):
    """The second of two sites that scaled a column differently is the one to be converted."""
    gappy = patients(1, sodium=120).assign(sodium=lambda t: t["sodium"].mask(t["age"] > 58))
    own = start.trained_on(gappy, **QUICK)
    wider = own._with_coding(growing.joint([own.coding, sites[2].coding])[0])
    assert growing.rescaled(own.coding, wider.coding) == {"sodium"}
    np.testing.assert_allclose(wider.predict_proba(gappy), own.predict_proba(gappy), atol=5e-3)
    rows, draws = wider.coding.scale(wider.labelled(gappy).x), wider.draw(20_000)[0]
    np.testing.assert_allclose(draws.mean(0), rows.mean(0), atol=0.06)
    np.testing.assert_allclose(draws.std(0), rows.std(0), atol=0.08)


@pytest.mark.parametrize("constant", [0.0, 141.0])
def test_a_constant_column_gets_its_scale_from_the_site_that_measures_it(constant):
    first = patients(0).assign(sodium=constant)
    model = ks.TabularModel.start(first, target="ill").trained_on(first, **QUICK)
    later = model.trained_on(patients(1), **QUICK)
    assert min(accuracy(later, first), accuracy(later, patients(1, 500, 1))) > 0.92


def test_an_empty_cell_is_an_input():
    rng = np.random.default_rng(0)
    ill = rng.random(2400) < 0.5
    test = np.where(rng.random(2400) < np.where(ill, 0.1, 0.9), np.nan, rng.normal(size=2400))
    table = pd.DataFrame({"test": test, "age": rng.normal(size=2400), "ill": ill * 1})
    model = ks.TabularModel.start(table[:400], target="ill").trained_on(table[:400], **QUICK)
    assert (model.predict(table[400:]).astype(int) == ill[400:]).mean() > 0.88
    with pytest.raises(ValueError, match=r"tell of empty cells.*coding\.scale"):
        model.predict(np.zeros((3, 2)))


def test_rare_categories_people_and_few_cells_do_not_travel(start):
    table = patients(1).assign(sodium=np.nan)
    table.loc[:8, ["drug", "sodium"]] = "orphan", 151.0
    table["ward"] = np.repeat([f"Patient {n}" for n in range(20)], 12)
    table["age"] = np.repeat(np.linspace(30, 80, 20), 12)
    for data in (ks.data.load(table, "ill"), ks.data.load(table, coding=start.coding, grow=True)):
        coding = growing.grown(start.coding, data, (), can_widen=True)
        assert sorted(ks.tabular.gains(start.coding, coding)) == ["'drug=a1'", "'drug=b1'"]


def test_a_network_that_cannot_gain_inputs_says_so():
    def network(coding):
        stack = [keras.layers.LayerNormalization(), keras.layers.Dense(2)]
        return keras.Sequential([keras.Input(coding.shape), *stack])

    model = ks.TabularModel.start(patients(0), network, target="ill")
    with pytest.warns(ks.data.DataWarning, match="'drug' has values.*count as no value"):
        later = model.trained_on(patients(1), epochs=1)
    assert ks.tabular.gains(model.coding, later.coding) == ["a scale for 'sodium'"]


def test_the_columns_beside_a_text_grow():
    first = stand_ins.tickets(["billing", "login"])
    model = ks.TabularModel.start(
        first, target="intent", text="body", backbone=stand_ins.for_text()
    )
    model = model.trained_on(first, 30, learning_rate=0.05)
    later = stand_ins.tickets(["post"], 1).assign(plan="c")
    wider = model._grown_for(later, {})[0]
    before, after = (np.log(each.predict_proba(first)) for each in (model, wider))
    np.testing.assert_allclose(after[:, 0] - after[:, 1], before[:, 0] - before[:, 1], atol=1e-3)
    both, model = pd.concat([first, later]), model.trained_on(later, 30)
    assert model.coding.columns[-1].categories == ("a", "b", "c")
    assert (model.predict(both) == both["intent"]).mean() > 0.95


@pytest.mark.parametrize(("structure", "added"), [("full", 1), ("kronecker", 1), ("auto", 700)])
def test_the_converted_fisher_is_that_of_the_converted_rows(structure, added):
    """For least squares on a linear layer, the Kronecker factors are exact too."""
    x = np.float32(np.random.default_rng(0).normal(size=(30, 2)))
    matrix = np.array([[0, 2, 1], [1, 0, 0], *[[0, 0, 0.5]] * added, [0, 0, 1]], float)
    new_x = np.float32(np.c_[x, np.ones(30)] @ matrix[:-1].T)

    def consolidated(rows, structure):
        network = keras.Sequential([keras.Input(rows.shape[1:]), keras.layers.Dense(3)])
        model = ks.FisherModel(network, structure=structure, measure_on="rows")
        model.compile("sgd", "mse")
        model.consolidate(rows, np.zeros((30, 3)))
        return model

    old, right = consolidated(x, structure), consolidated(new_x, structure)
    change = Change(sparse.csr_array(matrix), np.array([1, 0, *[-1] * added]))
    new = with_inputs(old, change, 2 + added)
    np.testing.assert_allclose(new(new_x), old(x), atol=1e-5)
    assert new.memory().posterior.layout == right.memory().posterior.layout
    move = {key: np.ones(shape, "f") for key, shape in new.memory().posterior.shapes.items()}
    ours, theirs = (each.memory().posterior.times(move, 0.0) for each in (new, right))
    for key in move:
        np.testing.assert_allclose(ours[key], theirs[key], rtol=1e-3)
