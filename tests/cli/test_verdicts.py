import dataclasses
import math

import numpy as np
import pytest
from scipy import stats

from keras_shift.cli.compare.advice import Advice
from keras_shift.cli.compare.gains import from_blocks, from_seeds
from keras_shift.cli.compare.outcomes import Comparison
from keras_shift.cli.compare.verdict import judge
from keras_shift.cli.folder import Folder
from keras_shift.cli.statistics import holm

CONTROL = np.array([0.60, 0.70, 0.80, 0.65, 0.75])
STEADY = np.array([0, 0.002, -0.002, 0.001, -0.001])


@pytest.fixture
def comparison(record):
    """Each method's lead over the control, or its leads on all fragments and on the next."""

    def make(seeds=5, metric="accuracy", more=None, **leads):
        records = []
        for method, lead in ({"sequential": 0} | leads).items():
            lead, upcoming = lead if isinstance(lead, tuple) else (lead, lead)
            scores = CONTROL + lead + STEADY * (method != "sequential")
            for seed in range(seeds):
                made = record(method.replace("_", "-"), seed, scores[seed])
                made.result.details["next"] = scores[seed] - np.mean(lead) + np.mean(upcoming)
                made.result.details["left_out"] = {"score": [0] * 40, "next": [0] * 40}
                made.result.details.update(more or {})
                result = dataclasses.replace(made.result, metric=metric)
                records.append(dataclasses.replace(made, result=result))
        return Comparison(records)

    return make


def words(comparison):
    advice = Advice.of(comparison)
    return " ".join(getattr(each, "text", "") for each in [*advice.headlines(), *advice.details()])


def left_out(blocks):
    """Each seed's mean without each block."""
    return (blocks.sum(axis=1, keepdims=True) - blocks) / (blocks.shape[1] - 1)


def test_with_no_noise_from_rows_the_test_is_that_of_the_seeds():
    differences = np.random.default_rng(0).normal(0.5, size=7)
    gain, expected = from_blocks(differences, np.zeros((7, 40))), stats.ttest_1samp(differences, 0)
    assert gain.p_value == pytest.approx(expected.pvalue / 2)
    assert gain.interval == pytest.approx(tuple(expected.confidence_interval()))


@pytest.mark.parametrize("seeds", [3, 50])
def test_seeds_that_agree_leave_the_noise_of_the_rows_whole(seeds):
    blocks = np.random.default_rng(0).normal(0.1, size=40)
    gain = from_blocks(np.full(seeds, blocks.mean()), left_out(np.tile(blocks, (seeds, 1))))
    assert gain.interval == pytest.approx(tuple(stats.ttest_1samp(blocks, 0).confidence_interval()))


def test_the_corrected_test_by_hand():
    # Mean 2, s = 1, and a variance of 1/3 + 2/3: t = 2, on 2 degrees of freedom.
    expected = 0.5 - 2 / (2 * math.sqrt(2 + 2**2))
    assert from_seeds(np.array([1, 2, 3]), 2 / 3).p_value == pytest.approx(expected)


def test_holm_by_hand():
    adjusted = holm([0.04, math.nan, 0.01, 0.03, 0.9])
    np.testing.assert_allclose(adjusted, [0.09, math.nan, 0.04, 0.09, 0.9])


def test_the_simulation_finds_a_real_gain_and_seldom_a_false_one(command, tmp_path, no_figures):
    suite = '[[experiment]]\nkind = "verdicts"\ndatasets = ["real-fits"]\nseeds = 1\ntrials = 100'
    (tmp_path / "s.toml").write_text(suite)
    assert command("run", "s.toml", "--out", "out").status == 0
    rates = {r.run.settings["gain"]: r.result.score for r in Folder(tmp_path / "out").records()}
    assert rates[0] <= 0.05
    assert rates[0.05] >= 0.8


def test_a_steady_gain_is_found_under_much_larger_noise_between_seeds(comparison):
    assert words(comparison(moments=0.03)).startswith(
        "Use moments: on all fragments it gains 3.0 points (95% interval 2.8 to 3.2) over"
    )


@pytest.mark.parametrize(
    ("leads", "expected"),
    [
        ({"moments": 0.030, "fisher_1": 0.035}, "moments"),  # no worthwhile lead over it
        ({"moments": 0.03, "fisher_1": 0.06}, "fisher-1"),
        ({"moments": -0.01, "replay": 0.06}, "replay"),
        ({"moments": 0.005}, "sequential"),  # certain, and too small
        ({"moments": 0.0, "pooled": 0.2}, "sequential"),
    ],
)
def test_which_method_is_recommended(comparison, leads, expected):
    assert judge(comparison(**leads)).method == expected


def test_only_the_main_comparison_is_won_on_modest_evidence(comparison):
    modest = np.array([0.005, 0.02, 0.03, 0.04, 0.055])
    assert judge(comparison(moments=modest, merge=0)).method == "moments"
    assert judge(comparison(moments=0, merge=modest)).method == "sequential"
    assert judge(comparison(moments=0.02, merge=modest)).winners == ["moments", "merge"]


def test_another_method_needs_less_evidence_where_it_also_beats_the_main_one(comparison):
    strong = np.array([0.06, 0.09, 0.12, 0.15, 0.18])  # p = 0.002
    led = comparison(moments=-0.03, fisher_1=strong, merge=0)
    assert judge(led).method == "fisher-1"
    assert "Clearly behind sequential: moments (-3.0)" in words(led)
    close = comparison(moments=np.array([0.3, -0.1, 0.2, 0, 0.1]), fisher_1=strong, merge=0)
    assert judge(close).method == "sequential"
    assert words(close).startswith("fisher-1 may well be the one to use: on all fragments it gains")


def test_a_lower_loss_is_a_gain(comparison):
    assert judge(comparison(metric="log-loss", moments=-0.1)).method == "moments"
    assert judge(comparison(metric="log-loss", moments=0.1)).method == "sequential"


def test_all_fragments_and_the_next_are_judged_apart(comparison):
    misled = comparison(moments=(0.2, -0.05))
    advice = Advice.of(misled)
    assert (advice.verdict.method, advice.on_next.method) == ("moments", "sequential")
    assert "Old data misleads here: moments loses 5.0 points" in words(misled)
    assert "misleads" not in words(comparison(moments=(0.2, 0)))


def test_little_to_gain_is_said_only_if_pooling_gains_little(comparison):
    assert "little to gain" in words(comparison(moments=0.002, pooled=0.005))
    assert "little to gain" not in words(comparison(moments=0.002, pooled=0.1))


def test_losing_to_one_answer_comes_first(comparison):
    text = words(comparison(moments=0.1, majority=0.29, more={"answer": "no"}))
    assert text.startswith('Beware: moments, at 80.0, does worse than always answering "no", at 99')
    assert "--metric auc" in text
    assert "Beware" not in words(comparison(moments=0.1, majority=-0.2))


ORIGIN = {
    "data": "my data.csv",
    "by": "site",
    "reading": ["--target", "y", "--decimal", ","],
    "format": ["--decimal", ","],
    "network": [],
    "training": [],
}


def commands(comparison, **settings):
    comparison.run.settings.update(settings)
    details = Advice.of(comparison).details()
    return [
        line.removeprefix("keras-shift ") for each in details for line in getattr(each, "lines", ())
    ]


@pytest.mark.parametrize(
    ("leads", "settings", "expected"),
    [
        ({"moments": 0.1}, {}, ["train 'my data.csv' --by site --target y --decimal , --out"]),
        (
            {"moments": 0.1},
            {"split": "shifted"},
            ["train FIRST --drop site --target y", "train NEXT --from model.keras --decimal , --"],
        ),
        (
            {"merge": (0.1, 0)},
            {},
            ["init 'my data.csv' --by site", "train SITE --from start.keras --decimal ,", "merge"],
        ),
        ({"moments": (0.1, -0.1)}, {}, ["--decimal , --out", "--strength 0 --out next.keras"]),
        ({"moments": 0.1}, {"scaling": "none"}, []),
        ({"replay": 0.1}, {}, []),
    ],
)
def test_the_commands_suit_the_method_and_the_data(comparison, leads, settings, expected):
    made = comparison(majority=-0.5, more={"origin": ORIGIN}, **leads)
    lines = commands(made, **settings)
    assert all(part in line for part, line in zip(expected, lines, strict=True))
    assert ("Python" in words(made)) == (not expected)


def test_two_seeds_give_no_verdict(comparison):
    few = comparison(seeds=2, moments=0.4)
    assert words(few).startswith("There is no verdict with 2 seeds")
    assert judge(few).method == "sequential"


def test_no_control_gives_no_verdict(record):
    assert "add sequential to --methods" in words(Comparison([record("fisher")]))


def test_records_without_blocks_allow_for_the_test_rows(record):
    def gain(lead):
        scores = {"sequential": 0.7, "c3": 0.7 + lead}
        records = [record(m, seed, s, test_share=0) for m, s in scores.items() for seed in range(9)]
        return Comparison(records).gain("c3", "sequential")

    assert gain(0.1).error == pytest.approx(math.sqrt((0.7 * 0.3 + 0.8 * 0.2) / 1200))
    assert gain(0.02).p_value > 0.1


def test_differences_use_only_the_seeds_that_both_have(record):
    made = [record("sequential", seed, score) for seed, score in enumerate(CONTROL)]
    made += [record("c3", 0, 0.61), record("c3", 1, 0.71)]
    assert Comparison(made).gain("c3", "sequential").mean == pytest.approx(0.01)


def test_the_worst_fragment_has_enough_test_rows_to_tell(record):
    made = record(names=("a", "tiny", "c"))
    made.result.details.update(training_rows=[900, 5, 900], matrix=[[0.9, 0.0, 0.6]] * 3)
    assert Comparison([made]).worst("sequential") == ("c", 0.6)
