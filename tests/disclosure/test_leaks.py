"""Ways of reading rows out of a `TabularModel`'s file. Where one can work, a test shows it does."""

import json
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import keras_shift as ks
import tabular_programs
from keras_shift.data import DataWarning

pytestmark = pytest.mark.filterwarnings("ignore::keras_shift.data.DataWarning")

FULL = "memory:fisher:full 1.kernel:matrix"
OLD = Path(tabular_programs.__file__).parent / "format-2" / "tabular"


def scaled(model, table):
    return model.coding.scale(model.labelled(table).x)


def rows_read(fisher, truth, units=32):
    """The first layer's Fisher is a sum of (x xᵀ) ⊗ (g gᵀ). Count the x xᵀ found in its span."""
    side = truth.shape[1] + 1
    block = fisher[: side * units, : side * units].astype(float).reshape(side, units, side, units)
    products = block.transpose(0, 2, 1, 3).reshape(side**2, -1)
    basis = np.linalg.svd(products, False)[0][:, : len(truth)]
    x = np.random.default_rng(0).normal(size=(400, side))
    for _ in range(300):
        x /= np.linalg.norm(x, axis=1, keepdims=True)
        nearest = (x[:, :, None] * x[:, None]).reshape(len(x), -1) @ basis @ basis.T
        x = np.einsum("sij,sj->si", nearest.reshape(-1, side, side), x) + 0.1 * x
    return int((abs((x[:, :-1] / x[:, -1:])[:, None] - truth).max(2) < 0.03).any(0).sum())


def small(coding):
    """A network whose Fisher is kept in full, which tells the most."""
    layers = keras.layers.BatchNormalization(trainable=False), keras.layers.Dense(32, "relu")
    return keras.Sequential([keras.Input(coding.shape), *layers, keras.layers.Dense(2)])


def trained(start, table, measure_on="draws"):
    start.measure_on = measure_on
    return start.trained_on(table, 2)


@pytest.mark.parametrize(
    ("rehearsal", "measure_on", "read"),
    [("moments", "draws", 0), (None, "draws", 0), (None, "rows", 30)],
)
def test_whole_rows_from_the_fisher(patients, sent, rehearsal, measure_on, read):
    site, start = (
        patients(30, seed=1),
        ks.TabularModel.start(patients(300), small, rehearsal=rehearsal),
    )
    model = trained(start, site, measure_on)
    assert rows_read(sent(model).arrays[FULL], scaled(model, site)) == read
    assert ("can be read back" in " ".join(model.contents().reveals)) == bool(read)


def test_rows_from_the_files_before_and_after(patients, sent):
    first, site = patients(600), patients(12, seed=1)
    before = trained(ks.TabularModel.start(first, small), first)
    added = sent(trained(before, site)).arrays[FULL] - sent(before).arrays[FULL]
    assert rows_read(added, scaled(before, site)) == 0


@pytest.mark.parametrize(("measure_on", "least", "most"), [("draws", 0, 0.85), ("rows", 0.99, 1)])
def test_members_from_a_kronecker_factor(patients, sent, measure_on, least, most):
    table = patients(120, columns=200)
    model = trained(ks.TabularModel.start(patients(300, 200, seed=1)), table[:60], measure_on)
    factor = sent(model).arrays["memory:fisher:kronecker 1.kernel:inputs"].astype(float)
    x = np.c_[scaled(model, table), np.ones(120)]
    inside = np.square(x @ np.linalg.eigh(factor)[1][:, -60:]).sum(1) / np.square(x).sum(1)
    assert least <= roc_auc_score(np.arange(120) < 60, inside) <= most


@pytest.fixture(scope="module")
def unusual(patients, sent):
    """Some patients stand out: by a town, a dose, a test, a value and having no label."""
    table = patients(500, columns=3).assign(town=["Leeds", "York"] * 250, dose=0.0, test=np.nan)
    table.loc[7, ["town", "dose", "test"]] = "Wick", 750, 41.5
    table.loc[8, "x1"], table.loc[9, ["town", "y"]] = 9999, ("Oban", None)
    with pytest.warns(DataWarning, match="free of 'Oban', 'Wick'"):
        start = ks.TabularModel.start(table, target="y")
    model = trained(start, table)
    return table, model, sent(model)


def test_a_rare_category_does_not_travel(unusual):
    table, model, file = unusual
    assert ("Wick" in file.config, "Oban" in file.config, "York" in file.config) == (0, 0, 1)
    # Having neither of the other towns would mark that patient just as well.
    towns = model.draw(2000)[0][:, 3:5] + model.coding.scaler.mean_[3:5]
    np.testing.assert_allclose(towns.sum(1), 1, atol=1e-6)
    declared = ks.TabularModel.start(table, target="y", categories={"town": ["wick"]})
    assert declared.coding.columns[3].categories == ("Leeds", "Wick", "York")
    assert declared.coding.scaler.mean_[4] == 0


def test_a_sparse_column_and_an_extreme_value_leave_no_trace(unusual):
    _, model, file = unusual
    scaler = model.coding.scaler
    assert not file.arrays["memory:store:deviation"][:, 5:].any()
    assert not file.arrays["memory:store:loadings"][..., 5:].any()
    assert (scaler.mean_[5:].tolist(), scaler.scale_[5:].tolist()) == ([0, 0], [2, 2])
    assert (scaler.log_[1], scaler.scale_[1]) == (False, pytest.approx(15, rel=0.1))
    assert file.arrays["memory:store:deviation"][:, 1].max() < 1.3  # 9999 would make it 50


def test_no_stored_number_is_a_rows_highest_or_lowest(unusual):
    table, model, file = unusual
    x = scaled(model, table)[:, :3]
    stored = np.concatenate([np.ravel(v) for k, v in file.arrays.items() if ":store:" in k])
    assert not np.isin([x.min(0), x.max(0)], stored).any()


def test_the_file_holds_no_optimizer_state(unusual, tmp_path, recwarn):
    _, model, file = unusual
    assert model.optimizer.iterations.numpy() > 0
    assert not [name for name in file.arrays if name.startswith("optimizer")]
    keras.saving.save_model(model, tmp_path / "model.keras")
    assert keras.saving.load_model(tmp_path / "model.keras").optimizer.iterations.numpy() == 0
    assert not [each for each in recwarn if issubclass(each.category, UserWarning)]


def test_one_more_row_cannot_be_found_by_subtraction(patients, sent):
    table = patients(301)
    table.loc[300, "y"] = "ill"
    models = [trained(ks.TabularModel.start(rows), rows) for rows in (table[:300], table)]
    by_scaler, by_moments = [], []
    for model in models:
        scaler, arrays = model.coding.scaler, sent(model).arrays
        means = arrays["memory:store:mean"] * scaler.scale_ + scaler.mean_
        by_scaler.append(model.contents().rows * scaler.mean_)
        by_moments.append(arrays["memory:store:rows"] @ means)
    row = table.iloc[300, :10].to_numpy(float)
    for before, after in (by_scaler, by_moments):  # guessing the mean is off by 15
        assert np.sqrt(np.mean(np.square(after - before - row))) > 15


@pytest.mark.parametrize("visits", [3, 12])
@pytest.mark.parametrize("header", ["patient", "beteg"])
def test_names_with_repeat_visits_and_record_numbers(patients, sent, visits, header):
    names = [f"Person {chr(65 + i // 26)}{chr(97 + i % 26)}" for i in range(100)]
    people = patients(100).assign(**{header: names}, mrn=np.arange(100) ** 2 + 70_001)
    table = pd.concat(people.assign(x1=people.x1 + visit) for visit in range(visits))
    table.iloc[5, :10] = np.nan
    with pytest.warns(DataWarning, match=f"Left out '{header}', 'mrn'"):
        model = ks.TabularModel.start(table, target="y")
    config = sent(model).config
    assert not [name for name in (*names, "mrn") if name in config]
    assert model.coding.shape == (10,)


def test_a_dataset_and_a_network_with_all_categories_still_fit(unusual):
    table = unusual[0]
    dataset = ks.data.load(table, target="y")
    np.testing.assert_allclose(
        unusual[1].predict_proba(dataset)[:9], unusual[1].predict_proba(table)[:9]
    )
    network = keras.Sequential([keras.Input(dataset.x.shape[1:]), keras.layers.Dense(2)])
    model = ks.TabularModel.start(dataset, network)
    assert "Wick" not in json.dumps(model.coding.get_config())
    np.testing.assert_allclose(model.predict_proba(dataset)[:9], model.predict_proba(table)[:9])


def test_a_tiny_group_keeps_no_statistics_and_no_name(patients, sent):
    table = patients(4, seed=1).assign(ward="Dr Quinn")
    with pytest.warns(UserWarning, match="No statistics were kept"):
        file = sent(
            ks.TabularModel.start(table, small, target="y", by="ward").trained_on(
                table, 1, by="ward"
            )
        )
    assert not file.arrays[FULL].any()
    assert not [name for name in file.arrays if ":store:" in name]
    assert "Quinn" not in file.config
    assert json.loads(file.config)["config"]["coding"]["scaler"]["mean"] == [0] * 10


def test_an_untrained_picture_model_is_small(sent):
    x = np.random.default_rng(0).random((20, 32, 32, 3), np.float32)
    model = ks.TabularModel.start(
        ks.data.Dataset("scans", x, np.arange(20) % 10, (), tuple("abcdefghij"))
    )
    assert sent(model).size < 4 * model.network.count_params() + 100_000


@pytest.mark.parametrize("how", ["trained", "merged"])
def test_an_old_file_is_clean_after_its_next_save(sent, tmp_path, how):
    first, second, later = tabular_programs.SITES
    with pytest.warns(UserWarning, match="can be read back.*Its next save"):
        old, other = (ks.TabularModel.load(OLD / f"{name}.keras") for name in ("table", "second"))
    new = old.trained_on(later, 2) if how == "trained" else ks.merge([old, other], verbose=0)
    ends = scaled(old, first)[:, :4]
    ends = [ends.min(0), ends.max(0)]
    for model, is_old in ((old, True), (new, False)):
        file = sent(model)
        assert ("Wick" in file.config) == is_old
        assert file.arrays["memory:store:deviation"][:, 4].any() == is_old  # the one dose
        bounds = [file.arrays[f"memory:store:{end}"] for end in ("low", "high")]
        assert np.isin(ends, bounds).any() == is_old
        audit = ks.diagnostics.audit(model, first, tabular_programs.patients(120, 0)[60:])
        assert (audit.tests["Fisher"] > 0.9) == is_old
    assert np.mean(new.predict(second) == second["y"]) > 0.7
    new.save(tmp_path / "new.keras")
    with pytest.warns() as caught:
        ks.TabularModel.load(tmp_path / "new.keras")
        ks.TabularModel.load(OLD / "forgetful.keras")
    assert ["from the start" in str(w.message) for w in caught if w.category is UserWarning] == [
        True
    ]


@pytest.mark.filterwarnings("ignore:This file holds")
def test_sites_that_went_on_from_an_old_base_merge():
    base = ks.TabularModel.load(OLD / "table.keras")
    sites = [base.trained_on(site, 10) for site in tabular_programs.SITES[1:]]
    merged = ks.merge(sites, base, verbose=0)
    assert merged.contents().rows == 150
    assert merged.kept_for_rehearsal().weight == pytest.approx(150)
    assert "real rows" not in " ".join(merged.contents().reveals)
    test = tabular_programs.patients(2000, 1)
    assert np.mean(merged.predict(test) == test["y"]) > np.mean(base.predict(test) == test["y"])


def test_training_begins_where_only_the_rows_can_tell(patients):
    start = ks.TabularModel.start(patients(60))

    def kernel(model, rows):
        return model.trained_on(patients(60)[:rows], 0).network.trainable_weights[0].numpy().ravel()

    known = start.network.trainable_weights[0].numpy().ravel()
    first, again, other = (kernel(start, rows) for rows in (60, 60, 59))
    np.testing.assert_array_equal(first, again)
    assert np.corrcoef([first - 0.866 * known, other - 0.866 * known])[0, 1] < 0.2
    assert np.corrcoef(first, known)[0, 1] == pytest.approx(0.866, abs=0.05)
    later = start.trained_on(patients(60), 1)
    later.reset()  # as for another round of merging
    np.testing.assert_array_equal(
        kernel(later, 60), later.network.trainable_weights[0].numpy().ravel()
    )


def test_an_oversampled_patient_has_no_moments(patients, sent):
    table = patients(300, columns=3)
    table = pd.concat([table, *[table[:1].assign(y="rare", x0=77)] * 150])
    with pytest.warns(UserWarning, match="No moments were kept of class 'rare'"):
        model = trained(ks.TabularModel.start(table), table)
    assert sent(model).arrays["memory:store:rows"].sum() <= 300


def test_a_mostly_empty_column_is_rounded_by_its_own_count(patients):
    table, read = patients(1000, columns=1).assign(test=np.nan), []
    table.loc[:10, "test"] = np.arange(45, 56)
    before = ks.TabularModel.start(table, target="y").coding.scaler.mean_[1]
    for value in (46, 47, 48, 49):
        table.loc[11, "test"] = value
        read.append(
            12 * ks.TabularModel.start(table, target="y").coding.scaler.mean_[1] - 11 * before
        )
    assert np.abs(np.array(read) - (46, 47, 48, 49)).mean() > 1.5
