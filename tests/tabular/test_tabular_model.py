"""A model that carries its coding."""

import json
import subprocess
import sys
import zipfile
from dataclasses import replace

import keras
import numpy as np
import pandas as pd
import pytest

import keras_shift as ks
from keras_shift.cli.handover import adapting
from keras_shift.data import DataError, DataWarning
from keras_shift.tabular.aligning import joint_classes, joint_history
from keras_shift.tabular.history import Lesson

CENTRES = {"a": (0, 0), "b": (6, 0), "c": (0, 6), "d": (6, 6)}
QUICK = {"epochs": 15, "learning_rate": 0.02}

pytestmark = pytest.mark.filterwarnings("ignore::keras_shift.data.DataWarning")


def site(classes, seed=0, rows=40):
    rng = np.random.default_rng(seed)
    label = np.repeat(list(classes), rows)
    u, v = rng.normal([CENTRES[name] for name in label]).T
    kind = rng.choice(["Süd", "north"], len(label))
    return pd.DataFrame({"u (mm)": 100 + u, "v": v, "kind": kind, "label": label})


def accuracy(model, classes):
    test = site(classes, seed=9)
    return (model.predict(test) == test["label"]).mean()


@pytest.fixture(scope="module")
def start():
    return ks.TabularModel.start(site("ab"), missing=-999)


@pytest.fixture(scope="module")
def model(start):
    return start.trained_on(site("ab"), **QUICK)


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    model.save(path := tmp_path_factory.mktemp("models") / "model.keras")
    return path


def test_a_loaded_model_takes_a_frame_or_a_path_and_names_classes(model, saved, tmp_path):
    loaded, test = keras.saving.load_model(saved), site("ab", seed=9)
    test.drop(columns="label").iloc[:, ::-1].rename(columns=str.upper).to_csv(
        tmp_path / "t", sep=";"
    )
    assert accuracy(loaded, "ab") > 0.95
    assert loaded.predict(tmp_path / "t").tolist() == loaded.predict(test).tolist()
    np.testing.assert_allclose(loaded.predict_proba(test), model.predict_proba(test), atol=1e-6)
    assert loaded.evaluate(test, verbose=0, return_dict=True)["accuracy"] == pytest.approx(
        accuracy(model, "ab")
    )
    assert (loaded.coding, loaded.lessons) == (model.coding, model.lessons)


def test_training_leaves_the_model_that_it_went_on_from(start, model):
    assert (start.contents().rows, start.lessons) == (0, ())
    assert model.contents().rows == model.lessons[0].rows == 80


def test_unscaled_rows_get_a_warning(model, recwarn):
    x = model.labelled(site("ab")).x
    model.predict(model.coding.scale(x), verbose=0)
    assert not [each for each in recwarn if each.category is DataWarning]
    with pytest.warns(DataWarning, match="look unscaled"):
        model.predict(x, verbose=0)


def test_sites_that_met_different_new_classes_merge(model):
    with_c, with_d = (model.trained_on(site(name, 1), **QUICK) for name in "cd")
    assert with_d.coding.class_names == ("a", "b", "d")
    assert accuracy(with_d, "abd") > 0.9
    with pytest.raises(ValueError, match="`base=`"):
        ks.merge([with_c, with_d])
    merged = ks.merge([with_c, with_d], base=model, verbose=0)
    assert merged.coding.class_names == ("a", "b", "c", "d")
    assert [lesson.rows for lesson in merged.lessons] == [80, 40, 40]
    assert min(accuracy(merged, name) for name in "abcd") > 0.7


def test_a_later_round_lists_each_sites_rows_once(model):
    again = model.copy()
    again.reset()
    assert again.lessons == ()
    north, south, east = (Lesson(name, 9, name) for name in ("north", "south", "east"))
    base = north, south
    assert joint_history({"1": (north,), "2": (south,)}, base) == [north, south]
    assert joint_history({"1": (*base, east), "2": base}, base) == [north, south, east]


def test_merging_keeps_the_spelling_of_classes(start):
    first, second = (
        replace(start.coding, class_names=names) for names in (("a  b",), ("c", "A B"))
    )
    assert joint_classes({"1": first, "2": second}) == ("a  b", "c")


def test_models_with_different_codings_do_not_merge(model):
    other = ks.TabularModel.start(site("ab", seed=3))
    with pytest.raises(ValueError, match=r"TabularModel\.start"):
        ks.merge([model, other])


def test_a_lone_class_leaves_room_for_the_next():
    alone = ks.TabularModel.start(site("b"))
    assert alone.predict_proba(site("a", rows=2)).tolist() == [[1], [1]]
    both = alone.trained_on(site("ab"), **QUICK)
    assert both.coding.class_names == ("b", "a")
    assert accuracy(both, "ab") > 0.9


def test_classes_and_categories_can_be_declared():
    model = ks.TabularModel.start(site("a"), classes=["B", "A"], categories={"KIND": ["east"]})
    assert model.coding.class_names == ("B", "A")
    dataset = model.labelled(site("a", rows=1).assign(kind="East"))
    assert (dataset.x[0, 2:].tolist(), dataset.y.tolist()) == ([0, 0, 1], [1])


@pytest.mark.slow
def test_regression_survives_a_first_site_of_five_alike_rows():
    def rows(count, spread, seed):
        u = np.random.default_rng(seed).normal(size=(2, count))
        return pd.DataFrame({"u": 50 + 10 * spread * u[0], "w": u[1], "price": 20 * spread * u[0]})

    first, test = rows(5, 0.02, 0), rows(100, 1, 2)
    with pytest.warns(DataWarning, match="rests on these 5 rows"):
        model = ks.TabularModel.start(first, target="price")
    model = model.trained_on(first).trained_on(rows(300, 1, 1))
    assert np.mean((model.predict(test) - test["price"]) ** 2) < 0.1 * test["price"].var()


def test_a_dataset_with_another_coding_is_refused(model):
    with pytest.raises(DataError, match=r"coding=model\.coding"):
        model.trained_on(ks.data.load(site("ab").assign(v="north")))
    with pytest.raises(DataError, match="no values for the target, 'label'"):
        model.trained_on(site("ab").drop(columns="label"))


SERVE = """
import json, sys, tensorflow as tf
columns = json.loads(sys.argv[2])
served = tf.saved_model.load(sys.argv[1]).signatures["serving_default"]
answer = served(**{name: tf.constant(values) for name, values in columns.items()})
assert not any(name.startswith("keras_shift") for name in sys.modules)
first = answer["prediction"][0].numpy().decode()
print(json.dumps([answer["probabilities"].numpy().tolist(), first]))
"""


def test_the_export_serves_raw_columns_without_the_package(model, tmp_path):
    model.export(tmp_path / "served")
    (tmp_path / "served/notes.txt").write_text("mine")
    model.export(tmp_path / "served")
    assert (tmp_path / "served/notes.txt").read_text() == "mine"
    u, v, kind = (
        [106.0, -999.0, 103.0, 130.0],
        [0.0, 1.0, np.nan, 2.0],
        [" SÜD", "north", "", "new"],
    )
    columns = json.dumps({"u__mm_": u, "v": v, "kind": kind})
    done = subprocess.run(
        [sys.executable, "-c", SERVE, tmp_path / "served", columns], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    probabilities, first = json.loads(done.stdout)
    expected = model.predict_proba(pd.DataFrame({"u (mm)": u, "v": v, "kind": kind}))
    np.testing.assert_allclose(probabilities, expected, rtol=1e-3, atol=1e-30)
    assert first == "b"
    with pytest.raises(FileExistsError, match="no SavedModel"):
        model.export(tmp_path)


def rewritten(saved, path, change):
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            if name == "config.json":
                change((config := json.loads(content))["config"])
                content = json.dumps(config)
            new.writestr(name, content)


def with_lambda(config):
    network = keras.Sequential([keras.Input((4,)), keras.layers.Lambda(lambda x: x[:, :2])])
    config["network"] = keras.saving.serialize_keras_object(network)


def flipped(saved, path):
    content = bytearray(saved.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


UNFIT = {
    "There is no file": lambda saved, path: None,
    "not a .keras file": lambda saved, path: path.write_text("a,b\n"),
    "incomplete": lambda saved, path: path.write_bytes(saved.read_bytes()[:-99]),
    "checksum": flipped,
    "knows no columns": lambda saved, path: keras.saving.load_model(saved).network.save(path),
    "holds code": lambda saved, path: rewritten(saved, path, with_lambda),
    "Upgrade": lambda saved, path: rewritten(saved, path, lambda c: c.update(format_version=99)),
    "coding is damaged": lambda saved, path: rewritten(
        saved, path, lambda c: c["coding"]["columns"].pop()
    ),
    "does not fit its coding": lambda saved, path: rewritten(
        saved, path, lambda c: c["coding"]["class_names"].append("z")
    ),
}


@pytest.mark.filterwarnings("ignore:The object being serialized includes a `lambda`")
@pytest.mark.parametrize("message", UNFIT)
def test_a_damaged_or_foreign_file_gets_its_cause(saved, tmp_path, message):
    UNFIT[message](saved, tmp_path / "other.keras")
    with pytest.raises(DataError, match=message):
        ks.TabularModel.load(tmp_path / "other.keras")


def test_a_network_without_normalization_cannot_adapt():
    network = keras.Sequential([keras.layers.Dense(2, "softmax")])
    model = ks.TabularModel.start(site("ab"), network)
    x = model.coding.scale(model.labelled(site("a")).x)
    np.testing.assert_allclose(model.predict_proba(site("a")), network(x), atol=1e-6)
    with pytest.raises(ValueError, match="this network has none"):
        adapting.reference_of(model)
