import dataclasses
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

from keras_shift.cli.compare import learner, methods
from keras_shift.cli.folder import Folder
from workers import two_workers

FIXTURE = Path(__file__).parent / "fixtures" / "format-1"
FLAGS = (
    "--target label --by site --network 4 --epochs 8 --learning-rate 0.05 --out out "
    "--seeds 2 --methods sequential"
)


@pytest.fixture
def compare(command, sites):
    """A small comparison on the three sites. Later flags override these."""
    return lambda more="", data=sites: command("compare", data, *FLAGS.split(), *more.split())


def runs(folder):
    """The methods' records, without the references' and the diagnostics'."""
    return [each for each in Folder(Path(folder)).records() if each.run.method in methods.METHODS]


def test_from_a_table_to_a_report(compare, results):
    status, out, err = compare("--methods pooled,isolated,sequential,fisher --seeds 3")
    assert status == 0
    assert "[1/19] sites, pooled, seed 0" in err
    assert "Recommendation for sites" in out
    assert "majority" in out
    assert "boosting" in out
    assert "There is a shift" in out

    rows = results(Path("out"))
    assert sorted((row["method"], row["seed"]) for row in rows) == [
        (method, seed)
        for method in ("fisher", "isolated", "pooled", "sequential")
        for seed in "012"
    ]
    assert all(row["score"] == row["accuracy"] and row["dataset"] == "sites" for row in rows)
    assert np.mean([float(row["score"]) for row in rows if row["method"] == "pooled"]) > 0.85
    assert all(bool(row["score_fisher-1"]) == (row["method"] == "fisher") for row in rows)

    assert all(bool(row["score_next"]) == (row["method"] != "pooled") for row in rows)

    for record in runs("out"):
        details = record.result.details
        final = np.mean(
            details["curve"] if record.run.method == "isolated" else details["curve"][-1]
        )
        assert record.result.score == pytest.approx(final, abs=1e-5)
        # The sites have equally many test rows.
        np.testing.assert_allclose(np.mean(details["matrix"], 1), details["curve"], atol=1e-4)
        assert record.hardware["devices"] == ["/device:CPU:0"]
        assert {"keras-shift", "tensorflow", "keras"} <= set(record.versions)

    page = Path("out/report.html").read_text()
    assert page.count("<img") == 4
    assert page.index("Use ") < page.index("<img") < page.index("<table")
    assert all(text in page for text in ("fisher-1", "fisher: strength", "features that moved"))


def test_a_stopped_comparison_ends_as_an_unbroken_one(compare, monkeypatch, no_figures):
    compare("--methods isolated,sequential --out unbroken")

    def interrupted(learner, data):
        if learner.seed == 1:
            raise KeyboardInterrupt
        return methods.sequential(learner, data)

    with monkeypatch.context() as patch:
        stopping = dataclasses.replace(methods.METHODS["sequential"], train=interrupted)
        patch.setitem(methods.METHODS, "sequential", stopping)
        assert compare("--methods isolated,sequential").status == 130
    assert len(runs("out")) == 3
    records = Path("out/records.jsonl")
    records.write_bytes(records.read_bytes()[:-100])

    assert "already holds 2 of 9 runs" in compare("--methods isolated,sequential").err
    for name in ("results.csv", "tables.tex"):
        assert Path("out", name).read_text() == Path("unbroken", name).read_text()
    finished = records.read_bytes()
    assert "already holds 9 of 9 runs" in compare("--methods isolated,sequential").err
    assert records.read_bytes() == finished


def test_processes_that_cannot_be_had_are_noted(compare, no_figures):
    assert "One process does the runs" in compare("--seeds 1 --strategy mirrored --processes 2").err
    assert "One process" not in compare("--seeds 1 --strategy mirrored").err


def test_collapsed_weights_give_one_warning(compare, sites, no_figures):
    rows = [line.split(",") for line in sites.read_text().splitlines()]
    far = {"north": "-500", "south": "500"}
    lines = [",".join([*row[:3], far.get(row[0], row[3]), row[4]]) for row in rows]
    Path("far.csv").write_text("\n".join(lines))
    status, _, err = compare("--methods kmm", data="far.csv")
    assert (status, err.count("collapsed")) == (0, 1)


def test_changed_data_or_settings_are_new_work(compare, sites, no_figures):
    compare()
    assert "already holds 1 of 7" in compare("--epochs 7").err  # the diagnostics
    Path("sites.csv").write_text(sites.read_text().replace("yes", "no", 1))
    assert "already holds" not in compare(data="sites.csv").err
    assert len({each.run.comparison for each in runs("out")}) == 3


def test_a_failed_run_is_recorded_and_tried_again(compare, monkeypatch, no_figures):
    def broken(learner, data):
        raise MemoryError("no room")

    monkeypatch.setitem(methods.METHODS, "new", methods.Method(broken, "a trial", "red"))
    status, out, err = compare("--methods new,sequential")
    assert status == 1
    assert "sites, new, seed 0 failed: MemoryError: no room" in err
    assert "sites, new, 2 seeds: failed" in out
    assert [each.status for each in runs("out")] == ["failed", "ok"] * 2

    monkeypatch.setitem(methods.METHODS, "new", methods.METHODS["sequential"])
    assert compare("--methods new,sequential").status == 0
    assert [each.status for each in runs("out")] == ["ok"] * 4


@pytest.mark.slow
def test_more_seeds_compile_nothing_more(compare, monkeypatch, no_figures):
    compare()
    monkeypatch.delattr(learner.Learner, "_compiled")
    assert compare("--seeds 4").status == 0


def test_stored_records_load_and_go_on(command, results, no_figures):
    """The fixture was written by release 0.1. Never regenerate it: add one for a new format."""
    shutil.copytree(FIXTURE, "stored")
    before = Path("stored/records.jsonl").read_bytes()
    flags = "haberman --fragments 2 --epochs 2 --methods sequential,fisher --out stored"
    # Its training runs were not made by the code of `train`, so only its diagnostics serve again.
    assert "already holds 1 of 9 runs" in command("compare", *flags.split(), "--seeds", 2).err
    status, _, err = command("compare", "haberman", *flags.split()[1:], "--methods", "sequential")
    assert status == 0
    assert "already holds 7 of 16 runs" in err
    assert Path("stored/records.jsonl").read_bytes().startswith(before)
    assert len(results(Path("stored"))) == 4 + 7
    assert "fisher-1" in Path("stored/report.md").read_text()
    first = next(row for row in results(Path("stored")) if row["method"] == "sequential")
    assert float(first["score_next"]) == 0.5405


@pytest.mark.parametrize(
    ("flags", "seeds", "merges"),
    [("30", 5, True), ("31", 3, False), ("31 --seeds 4 --methods merge", 4, True)],
)
def test_many_fragments_have_cheaper_defaults(command, monkeypatch, flags, seeds, merges):
    planned = []
    monkeypatch.setattr(
        "keras_shift.cli.commands.compare.run_and_report",
        lambda jobs, *_, **__: planned.extend(jobs),
    )
    command("compare", "pima", "--fragments", *flags.split())
    assert len({job.run.seed for job in planned}) == seeds
    assert any(job.run.method == "merge" for job in planned) == merges


def test_regression(compare, results):
    x = np.random.default_rng(0).normal(size=(240, 2))
    rows = [
        f"{n // 80},{u:.4f},{v:.4f},{1e4 + 300 * u - 100 * v:.2f}" for n, (u, v) in enumerate(x)
    ]
    Path("prices.csv").write_text("\n".join(["site,u,v,label", *rows]))
    status, out, _ = compare("--network linear --epochs 30 --seeds 1", data="prices.csv")
    (row,) = results(Path("out"))
    assert (status, row["metric"], row["accuracy"]) == (0, "r2", "")
    assert float(row["score"]) > 0.99
    assert "R²" in out


def test_json_with_a_rare_class_and_duplicates(compare, command, no_figures):
    x = np.random.default_rng(0).normal(size=(400, 2)).round(3)
    rows = [f"{n % 2},{u},{v},{'yes' if n % 50 < 1 else 'no'}" for n, (u, v) in enumerate(x)]
    Path("rare.csv").write_text("\n".join(["site,u,v,label", *rows, *rows]))
    status, out, _ = compare("--json --seeds 3 --methods sequential,fisher-1", data="rare.csv")
    (found,) = json.loads(out)
    assert (status, found["dataset"], found["recommended"]) == (0, "rare", "sequential")
    assert found["references"]["majority"]["score"] == pytest.approx(0.98, abs=0.005)
    assert 'always answering "no"' in found["advice"][0]
    (share,) = [text.partition("%")[0] for text in found["advice"] if "duplicates" in text]
    assert float(share) == pytest.approx(64, abs=6)  # the chance that a row's twin is trained on
    (line,) = found["commands"]
    assert line.startswith("keras-shift train rare.csv --by site --target label")
    assert command(*line.split()[1:], "--holdout", 0).status == 0


def test_a_users_network_with_normalization_and_another_metric(compare, results, no_figures):
    layers = [keras.layers.Dense(4), keras.layers.BatchNormalization(momentum=0.5)]
    network = keras.Sequential([keras.Input((3,)), *layers, keras.layers.Dense(1, "sigmoid")])
    network.save("my.keras")
    status, out, _ = compare("--network my.keras --metric log-loss --seeds 1")
    (row,) = results(Path("out"))
    assert (status, row["metric"], row["accuracy"]) == (0, "log-loss", "")
    assert float(row["score"]) < 0.5
    assert row["score_adapted_next"] != row["score_next"]
    assert "Adapting the normalization layers to a fragment" in out


def test_a_closed_pipe_is_no_error(tmp_path):
    shutil.copytree(FIXTURE, tmp_path / "stored")
    reader, writer = os.pipe()
    os.close(reader)
    words = [sys.executable, "-m", "benchmarks", "report", tmp_path / "stored"]
    done = subprocess.run(words, cwd=FIXTURE.parents[3], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_images(compare, command, no_figures):
    y = np.arange(120) % 2
    x = np.random.default_rng(0).integers(0, 100, (120, 16, 16, 1)) + 150 * y[:, None, None, None]
    np.savez("shades.npz", x=x.astype("uint8"), y=y)
    flags = "--split rotated --fragments 2 --methods sequential --seeds 1 --epochs 15 --out out"
    assert command("compare", "shades.npz", *flags.split()).status == 0
    (record,) = runs("out")
    assert (record.run.settings["network"], record.run.settings["batch_size"]) == ("lenet", 64)
    assert record.result.details["fragments"] == ["0°", "90°"]
    assert record.result.score > 0.9


def test_mixed_precision_reaches_the_network(compare, monkeypatch, no_figures):
    made, build = [], learner.build_network
    monkeypatch.setattr(learner, "build_network", lambda *a: made.append(build(*a)) or made[-1])
    assert compare("--mixed-precision bfloat16 --seeds 1").status == 0
    (record,) = runs("out")
    assert [each.layers[1].compute_dtype for each in made] == ["bfloat16", "float32"]
    assert record.run.settings["precision"] == "mixed_bfloat16"
    assert record.result.score > 0.8


def test_two_replicas_give_one_devices_result(compare, no_figures):
    compare("--seeds 1 --out one")
    assert compare("--seeds 1 --strategy mirrored").status == 0
    (one,), (two,) = runs("one"), runs("out")
    assert (two.hardware["replicas"], len(two.hardware["devices"])) == (2, 2)
    assert two.result == one.result


WORKER = """
import json, os, sys
from keras_shift.cli.main import main

index = json.loads(os.environ["TF_CONFIG"])["task"]["index"]
sys.exit(main([*sys.argv[1:], "--out", f"worker-{index}"]))
"""


@pytest.mark.slow
def test_two_workers_follow_the_chief_who_alone_writes(compare, sites, no_figures):
    compare("--out one")
    compare("--out worker-0 --seeds 1")  # so only the chief knows that seed 0 is done
    Path("worker.py").write_text(WORKER)
    with two_workers("worker.py", "compare", sites, *FLAGS.split()) as workers:
        assert [worker.wait(600) for worker in workers] == [0, 0]
    assert not Path("worker-1").exists()
    assert [each.hardware["replicas"] for each in runs("worker-0")] == [1, 2]
    assert [each.result for each in runs("worker-0")] == [each.result for each in runs("one")]
