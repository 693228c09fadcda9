"""The reports of the paper's suites, on made-up records whose figures are known by hand."""

import dataclasses
import math

import pytest
from scipy import stats

from benchmarks import results_page
from benchmarks.papers import printed
from benchmarks.papers.kinds import reporters
from benchmarks.report import build, plotting
from benchmarks.report.blocks import Paragraph, Table


@pytest.fixture
def made(record):
    def make(kind, method, seed, curve, dataset="mnist", options=None, split="random", **settings):
        names = list(map(str, range(len(curve))))
        plain = record(method, seed, curve[-1], dataset, names, split=split, **settings)
        plain.result.details["curve"] = curve
        run = dataclasses.replace(plain.run, kind=kind, options=options or {})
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
    clean, corrupted = found["Gain over fragments"]
    assert list(clean.values()) == [
        *("mnist", "2", "93.5", "96.0", "+2.5"),  # the appendix's last blocks
        *("55.0 ± 5.0", "65.0 ± 5.0", "+10.0 ± 0.0", "+2.0 ± 0.0", "", "2"),
    ]
    assert corrupted["dataset"] == "mnist (generated corruptions of severity 5)"
    assert corrupted["printed gain"] == ""
    assert list(found["Whole datasets"][0].values()) == [
        "mnist",
        "94.8",
        "97.9",
        "90.0",
        "-2.0",
        "1",
    ]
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
    text, figures = results_page.render()
    assert results_page.PAGE.read_text(encoding="utf-8") == text
    assert set(results_page.PAGE.parent.glob("results/*.png")) == set(figures)
