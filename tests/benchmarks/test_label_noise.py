import dataclasses

import numpy as np
import pytest

from benchmarks.papers import made_up, printed, suites
from benchmarks.papers.label_noise import kind, training
from benchmarks.papers.label_noise.task import Settings, Task
from keras_shift import DistributedModel
from keras_shift.cli.hardware import Hardware
from keras_shift.cli.records import Record, Result, Run


def draw(**settings):
    truth = np.arange(6000) % 4
    return Task.draw(truth, truth, 4, Settings(clean_rows=500, **settings), seed=0)


@pytest.mark.parametrize(
    ("pattern", "shares"), [("symmetric", [0.7, 0.1, 0.1, 0.1]), ("pair", [0.7, 0.3, 0, 0])]
)
def test_noise_has_its_rate_and_pattern_and_spares_the_clean_sample(pattern, shares):
    task = draw(noise=0.3, pattern=pattern, rows=5500)  # its inputs are the true labels
    steps = (task.y - task.x) % 4
    np.testing.assert_array_equal(task.wrong, steps > 0)
    assert len(task.clean) == 500
    assert not task.wrong[task.clean].any()
    found = np.bincount(np.delete(steps, task.clean), minlength=4) / 5000
    np.testing.assert_allclose(found, shares, atol=0.02)


def test_each_baseline_is_handed_its_own_rows_and_weights_from_one_start(monkeypatch):
    calls = []
    monkeypatch.setattr(
        DistributedModel,
        "fit_fragments",
        lambda model, fragments, *_, **__: calls.append((*fragments[0], model.get_weights())),
    )
    monkeypatch.setattr(DistributedModel, "predict", lambda _, x, **__: np.zeros((len(x), 10)))
    data, settings = made_up.images("mnist"), Settings(clean_rows=100, epochs=1, batch_size=64)
    task = Task.draw(data.x, data.y, 10, settings, 0)
    for name in ("unweighted", "clean", "kmm"):
        options = kind.METHODS[name].options
        training.train(data, settings, 0, "float32", Hardware.find("single"), **options)

    position = {image.tobytes(): row for row, image in enumerate(task.x / np.float32(255))}
    plain, clean, kmm = ([position[image.tobytes()] for image in call[0]] for call in calls)
    assert plain == kmm
    assert len(set(plain)) == len(clean) == 384
    assert set(clean) == set(task.clean)
    np.testing.assert_array_equal(calls[0][1], task.y[plain])
    assert calls[0][2] is None
    weights = calls[2][2]
    assert weights[task.wrong[kmm]].mean() < 0.6 * weights[~task.wrong[kmm]].mean()
    for call in calls[1:]:
        np.testing.assert_array_equal(call[3][1], calls[0][3][1])


def made_up_record(method, seed, last, rows=60000, **changes):
    settings = dataclasses.asdict(Settings(epochs=50, **changes))
    details = {"rows": rows, "epochs": [10, 50], "curve": [0.5, last]}
    run = Run("label-noise", "fashion_mnist", "0", settings, method, {}, seed)
    return Record(run, "ok", Result("accuracy", last, details))


def test_gains_are_paired_and_the_authors_run_stands_only_beside_its_own_setting():
    scores = [("unweighted", 0, 0.4), ("unweighted", 1, 0.8), ("diw", 0, 0.5), ("diw", 1, 0.9)]
    records = [made_up_record(*each) for each in scores]
    others = made_up_record("diw", 0, 0.7, noise=0.5), made_up_record("diw", 0, 0.7, rows=9000)
    assert kind.sections(records)[0].blocks[2].rows == [
        ["unweighted", "2", "50.0 ± 0.0", "60.0 ± 20.0", "", "65.0 ± 15.0"],
        ["diw", "2", "50.0 ± 0.0", "70.0 ± 20.0", "+10.0 ± 0.0", "70.0 ± 20.0"],
        ["diw, the authors' run", "1", "84.1", "88.4", "", ""],
    ]
    for other in others:
        assert kind.sections([other])[0].blocks[2].rows == [["diw", "1", "70.0", "", "70.0"]]


@pytest.mark.parametrize("scale", ["cpu", "paper"])
def test_the_suite_starts_with_the_authors_settings(scale):
    entry = suites.read("label-noise", scale).entries[0]
    theirs = printed.figures("diw")["settings"]
    assert {name: getattr(entry, name) for name in theirs} == theirs
    assert entry.rows is None


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("noise = 1", "below 1"),
        ('methods = ["dwi"]', "Did you mean diw?"),
        ("clean_rows = 500", "there are only 400 rows"),
    ],
)
def test_a_suite_that_cannot_run_is_refused(command, tmp_path, keys, message):
    entry = f'[[experiment]]\nkind = "label-noise"\ndatasets = ["mnist"]\n{keys}\n'
    (tmp_path / "mine.toml").write_text(entry)
    outcome = command("run", "mine.toml", "--scale", "smoke")
    assert outcome.status == 2
    assert message in " ".join(outcome.err.split())


@pytest.mark.parametrize("scale", ["smoke", pytest.param("rehearsal", marks=pytest.mark.slow)])
def test_the_suite_runs(command, results, tmp_path, scale):
    outcome = command("run", "label-noise", "--scale", scale, "--out", "out")
    assert outcome.status == 0, outcome.err
    rows = {row["method"]: row for row in results(tmp_path / "out")}
    assert rows["unweighted"]["detection_auc"] == ""
    assert float(rows["diw"]["detection_auc"]) != 0.5  # which equal weights would give
    assert "gain over unweighted" in outcome.out
    assert "authors" not in outcome.out
