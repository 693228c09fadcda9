"""The reports of the paper's suites, on made-up records whose figures are known by hand."""

import dataclasses
import math

import pytest
from scipy import stats

from benchmarks.papers import printed
from benchmarks.papers.kinds import reporters
from benchmarks.results_page import page as results_page
from keras_shift.cli.compare.methods import METHODS
from keras_shift.cli.report import build, plotting
from keras_shift.cli.report.blocks import Paragraph, Table


@pytest.fixture
def made(record):
    def make(kind, method, seed, curve, dataset="mnist", options=None, split="random", **settings):
        names = list(map(str, range(len(curve))))
        plain = record(method, seed, curve[-1], dataset, names, split=split, **settings)
        plain.result.details["curve"] = curve
        run = dataclasses.replace(plain.run, kind=kind, options=options or METHODS[method].options)
        return dataclasses.replace(plain, run=run)

    return make


def report(records):
    """Title → the rows of its tables as dictionaries, and its sentences. Figures are drawn."""
    found = {}
    for section in build.findings(records, reporters()):
        found[section.title] = rows = []
        for block in section.blocks:
            if isinstance(block, Table):
                rows += [dict(zip(block.header, row, strict=True)) for row in block.rows]
            elif isinstance(block, Paragraph):
                rows.append(block.text)
            else:
                assert plotting.png(block.draw).startswith(b"\x89PNG")
    return found


def test_batchwise_splits_the_gain_and_shows_the_papers(made):
    curves = {"isolated": [0.5, 0.5], "sequential": [0.5, 0.7], "c3": [0.5, 0.74]}
    records = [
        made("batchwise", method, seed, [score + seed / 10 for score in curve], corruption=severity)
        for method, curve in curves.items()
        for seed in (0, 1)
        for severity in (0, 5)
    ]
    records += [made("batchwise", m, 0, [s]) for m, s in (("sequential", 0.9), ("kmm", 0.88))]
    found = report(records)
    clean, corrupted, distance = found["Gain over fragments"]
    assert list(clean.values()) == [
        *("mnist", "2", "93.5", "96.0", "+2.5"),  # the appendix's last blocks
        *("55.0 ± 5.0", "65.0 ± 5.0", "+10.0 ± 0.0", "+2.0 ± 0.0", "", "2"),
    ]
    assert corrupted["dataset"] == "mnist (generated corruptions of severity 5)"
    assert corrupted["printed gain"] == ""
    assert "isolated − printed CV runs from -38.5 to -38.5 points, and is 38.5 in size" in distance
    assert "c3 − printed C³ runs from -29.0 to -29.0" in distance
    whole = list(found["Whole datasets"][0].values())
    assert whole == ["mnist", "94.8", "97.9", "90.0", "-2.0", "1"]
    assert list(found["mnist"][3].values()) == ["sequential", "55.0", "75.0", "65.0", "100.00"]


def test_the_printed_gains_that_contradict_their_means_are_starred(made):
    records = [
        made("batchwise", "sequential", 0, [0.5] * int(count), dataset)
        for dataset, tables in printed.figures("c3").items()
        for count in tables["c3"]
    ]
    rows = report(records)["Gain over fragments"]
    assert len(rows) == 48
    assert [(r["dataset"], r["fragments"]) for r in rows if "*" in r["printed gain"]] == [
        ("cifar100", "5"),
        ("cifar100_c", "6"),
        ("cifar10_c", "20"),
        ("cifar10_c", "6"),
    ]


def test_foldwise_keeps_the_sweep_out_of_the_main_table(made):
    records = [made("foldwise", "sequential", 0, [0.5, 0.7], split="folds")]
    for strength, last in ((100, 0.5), (0.1, 0.72), (20, 0.6)):
        options = {"strength": strength, "structure": "diagonal"}
        records.append(made("foldwise", "c3", 0, [0.5, last], options=options, split="folds"))
    found = report(records)
    assert list(found["Folds"][0].values()) == ["mnist", "2", "60.0", "+1.0", "1"]
    assert list(found["Sweep of λ"][0].items())[2:] == [
        ("λ = 0.1", "+1.0"),
        ("λ = 20", "-5.0"),
        ("λ = 100", "-10.0"),
    ]


def test_a_subset_stands_apart_and_is_not_measured_against_the_printed_figures(made):
    found = report(
        [
            made("batchwise", "isolated", 0, [0.5, 0.5], rows=3000, epochs=5),
            made("batchwise", "isolated", 0, [0.9, 0.9], epochs=3),
        ]
    )
    (subset,), (whole, distance) = (
        found["Subsets: gain over fragments"],
        found["Gain over fragments"],
    )
    assert (subset["dataset"], whole["dataset"]) == ("mnist, 3,000 rows", "mnist")
    assert "from -3.5 to -3.5 points" in distance


@pytest.mark.parametrize(("kind", "noun"), [("batchwise", "fragments"), ("foldwise", "folds")])
def test_lambda_is_chosen_on_validation_rows_and_scored_on_test_rows(made, kind, noun):
    validation_and_test = [  # for each seed, by λ
        {1e-4: (0.9, 0.61), 0.01: (0.8, 0.99), 0.1: (0.2, 0.3)},  # the test rows would pick 0.01
        {0.01: (0.7, 0.99), 1e-4: (0.7, 0.63), 0.1: (0.2, 0.3)},  # a tie
        {1e-4: (0.5, 0.99), 0.01: (0.6, 0.56), 0.1: (0.2, 0.3)},
        {0.1: (0.2, 0.0)},  # unfinished
    ]
    records = []
    for seed, scores in enumerate(validation_and_test):
        records.append(made(kind, "sequential", seed, [0.6, 0.6]))
        for value, (validation, test) in scores.items():
            options = METHODS["c3-trace"].options | {"trace_strength": value}
            records.append(made(kind, "c3-trace", seed, [test, test], options=options))
            records[-1].result.details["validation_curve"] = [validation, validation]
    (row,) = report(records)["λ chosen on validation data"]
    assert row == {
        "dataset": f"mnist, 2 {noun}",
        "sequential": "60.0 ± 0.0",
        "λ = 0.1": "-30.0 ± 0.0",
        "λ chosen": "+0.0 ± 2.1",  # +1, +3 and −4
        "the choices": "0.0001 (×2), 0.01",
        "seeds": "3",
    }
    for record in records:  # as the first release stored them
        record.result.details.pop("validation_curve", None)
    assert "λ chosen on validation data" not in report(records)


def test_ranking_by_hand(made):
    gains = {
        "fisher": [0.001, 0.02, 0.03, 0.04, 0.05, 0.06, 0.07, 0.08],
        "isolated": [-0.1 - number / 100 for number in range(8)],
        "kmm": [0.1, -0.01, 0.011, -0.012, 0.013, -0.014, 0.015],  # not yet run on the last set
        "sequential": [0] * 8,
    }
    found = report(
        [
            made("ranking", method, 0, [0.5, 0.6 + gain], f"set {number}", split="shifted")
            for method, each in gains.items()
            for number, gain in enumerate(each)
        ]
    )["Shifted fragments"]
    isolated, control, fisher, kmm = found[:4]
    assert (fisher["win/tie/loss"], kmm["win/tie/loss"]) == ("7/1/0", "4/0/3")
    assert (fisher["datasets"], kmm["datasets"]) == ("8", "7")
    assert [row["mean rank"] for row in (isolated, control, fisher)] == ["4.0", "2.6", "1.1"]
    assert fisher["p"] == f"{3 * 2 / 2**8:.3f}"  # all eight on one side; three tests
    assert math.isclose(float(kmm["p"]), stats.wilcoxon(gains["kmm"]).pvalue, abs_tol=0.005)
    assert found[4] == "fisher beat sequential; isolated did worse (p < 0.05)."


def test_the_results_page_matches_the_committed_records():
    """After changing results/, run `python -m benchmarks.results_page`."""
    pages, figures = results_page.render()
    for path, text in pages.items():
        assert path.read_text(encoding="utf-8") == text, path
    assert set(results_page.PAGE.parent.glob("results/*.png")) == set(figures)
