"""The kind `ranking`: many datasets, each one vote, as Demšar (2006) compares classifiers."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import stats

from keras_shift.cli.compare.methods import CEILING, CONTROL
from keras_shift.cli.compare.outcomes import Comparison, in_order
from keras_shift.cli.compare.sections import columns
from keras_shift.cli.records import Record
from keras_shift.cli.report.blocks import Block, Figure, Paragraph, Section, Table
from keras_shift.cli.statistics import LEVEL, Estimate, holm
from keras_shift.cli.text import counted, listed, p_value

from .entry import Entry, jobs
from .figures import differences_by_dataset

__all__ = ["Entry", "columns", "jobs", "sections"]

_TIE = 0.005  # a smaller difference in the score is a tie
_FEWEST_DATASETS = 6  # with fewer, the test cannot reach 0.05

Panel = dict[str, Comparison]  # dataset → its comparison, for one way of cutting


def sections(records: Sequence[Record]) -> list[Section]:
    panels: dict[str, Panel] = defaultdict(dict)
    for title, comparisons in Comparison.series_in(records, varying=("split",)).items():
        for each in comparisons:
            panels[f"{each.run.settings['split'].capitalize()} fragments"][title] = each
    gains = {title: _gains(panel) for title, panel in sorted(panels.items())}
    tests = [(title, m) for title, found in gains.items() for m in found if m != CEILING]
    adjusted = zip(tests, holm([_signed_rank_p(gains[t][m]) for t, m in tests]), strict=True)
    p_values: dict[str, dict[str, float]] = defaultdict(dict)
    for (title, method), p in adjusted:
        if not math.isnan(p):
            p_values[title][method] = p
    count = sum(map(len, p_values.values()))
    found = [Section(t, list(_blocks(panels[t], gains[t], p_values[t], count))) for t in gains]
    if any(gains.values()):
        caption = (
            f"Each dot is a dataset's mean difference from {CONTROL}. The diamond is their mean, "
            "with one standard error over datasets."
        )
        figure = Figure("differences", caption, functools.partial(differences_by_dataset, gains))
        found.append(Section("Differences by dataset", [figure]))
    return found


def _gains(panel: Panel) -> dict[str, list[float]]:
    """Each method's mean difference from the control, on each dataset where both ran."""
    gains = defaultdict(list)
    for comparison in panel.values():
        for method, gain in comparison.gains.items():
            gains[method].append(round(gain.mean, 9))  # so that float noise is no difference
    return {method: gains[method] for method in in_order(gains)}


def _signed_rank_p(gains: Sequence[float]) -> float:
    if len(gains) < _FEWEST_DATASETS:
        return math.nan
    return float(stats.wilcoxon(gains).pvalue) if any(gains) else 1.0


def _blocks(
    panel: Panel, gains: dict[str, list[float]], p_values: dict[str, float], tests: int
) -> Iterator[Block]:
    metric = next(iter(panel.values())).metric
    methods = in_order({method for each in panel.values() for method in each.outcomes})
    scores = np.array(
        [[c.score(m).mean if m in c.outcomes else np.nan for m in methods] for c in panel.values()]
    )
    complete = scores[~np.isnan(scores).any(axis=1)]
    ranks = stats.rankdata(-complete.round(9), axis=1)
    rows = [
        [
            method,
            metric.show(np.nanmean(scores[:, at])),
            f"{ranks[:, at].mean():.1f}" if len(ranks) else "",
            metric.show_estimate(Estimate.of(gains[method]), "+") if method in gains else "",
            _tally(gains[method]) if method in gains else "",
            p_value(p_values[method]) if method in p_values else "",
            str(np.isfinite(scores[:, at]).sum()),
        ]
        for at, method in enumerate(methods)
    ]
    yield Table(
        ["method", metric.label, "mean rank", f"vs {CONTROL}", "win/tie/loss", "p", "datasets"],
        rows,
        "Means over datasets of the means over seeds; ± is one standard error over datasets. Ranks "
        f"are over the {counted(len(complete), 'dataset')} with every method. A tie is within "
        f"{metric.show(_TIE)} {metric.unit}. p is from Wilcoxon's two-sided signed-rank test "
        f"against {CONTROL}, with Holm's adjustment for {counted(tests, 'test')}.",
    )
    yield Paragraph(_verdict(gains, p_values), verdict=True)
    yield Table(
        ["dataset", *methods, "seeds"],
        [
            [title, *("" if np.isnan(score) else metric.show(score) for score in row), each.seeds]
            for (title, each), row in zip(panel.items(), scores, strict=True)
        ],
        f"Mean {metric.label} over seeds.",
        essential=False,
    )


def _tally(gains: Sequence[float]) -> str:
    wins, losses = sum(gain >= _TIE for gain in gains), sum(gain <= -_TIE for gain in gains)
    return f"{wins}/{len(gains) - wins - losses}/{losses}"


def _verdict(gains: dict[str, list[float]], p_values: dict[str, float]) -> str:
    if not p_values:
        return (
            f"There is no verdict: that takes {CONTROL}, a rival and {_FEWEST_DATASETS} datasets."
        )
    clear = [method for method, p in p_values.items() if p < LEVEL]
    better = [method for method in clear if _leans_up(gains[method])]
    worse = [method for method in clear if method not in better]
    text = f"{listed(better) or 'No method that works on fragments'} beat {CONTROL}"
    return f"{text}{f'; {listed(worse)} did worse' if worse else ''} (p < {LEVEL})."


def _leans_up(gains: Sequence[float]) -> bool:
    """The side that the signed-rank test found, which one large outlier does not decide."""
    moved = [gain for gain in gains if gain]
    return bool(np.sign(moved) @ stats.rankdata(np.abs(moved)) > 0)
