"""The sweep of C³'s λ: its runs, and the λ that validation data would choose for Algorithm 1."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from keras_shift.cli.compare.methods import CONTROL, METHODS
from keras_shift.cli.compare.outcomes import Comparison, differences
from keras_shift.cli.compare.runs import Variant, as_defined
from keras_shift.cli.records import Record
from keras_shift.cli.report.blocks import Block, Figure, Section, Table
from keras_shift.cli.statistics import Estimate

from .figures import sweep_of_lambda
from .series import series_in

_TRACE = "c3-trace"
_LAMBDA = {"c3": "strength", _TRACE: "trace_strength"}  # the option that is the paper's λ
_PRINTED_LAMBDA = METHODS[_TRACE].options[_LAMBDA[_TRACE]]

Labels = dict[float, str]  # λ, from the smallest → its runs' label in a comparison


def variants(methods: Iterable[str], values: Sequence[float]) -> list[Variant]:
    """The control, and each of `methods` that has a λ at each value."""
    return as_defined([CONTROL]) + [
        Variant(name, METHODS[name].options | {_LAMBDA[name]: value})
        for name in methods
        if name in _LAMBDA
        for value in values
    ]


def unswept(records: Sequence[Record]) -> list[Record]:
    """The records without those that a sweep adds."""
    return [
        record
        for record in records
        if record.run.method not in _LAMBDA
        or record.run.options == METHODS[record.run.method].options
    ]


def sections(records: Sequence[Record], noun: str) -> list[Section]:
    """`noun` is what the kind calls its fragments."""
    swept = {
        f"{title}, {f'{each.fragments} {noun}' if each.fragments > 1 else 'whole'}": each
        for title, comparisons in series_in(records).items()
        for each in comparisons
        if any(len(labels) > 1 for labels in _labels(each).values())
    }
    return [
        Section("Sweep of λ", list(_sweep_blocks(swept))),
        Section("λ chosen on validation data", list(_choice_blocks(swept))),
    ]


def _labels(comparison: Comparison) -> dict[str, Labels]:
    found: dict[str, Labels] = defaultdict(dict)
    for label, run in comparison.runs.items():
        if run.method in _LAMBDA:
            found[run.method][run.options[_LAMBDA[run.method]]] = label
    return {method: dict(sorted(found[method].items())) for method in _LAMBDA if method in found}


def _gains(comparison: Comparison, labels: Labels) -> dict[float, Estimate]:
    control = comparison.means(CONTROL)
    return {
        value: gain
        for value, label in labels.items()
        if (gain := differences(comparison.means(label), control))
    }


def _sweep_blocks(swept: dict[str, Comparison]) -> Iterator[Block]:
    sweeps = {
        title: {
            method: gains
            for method, labels in _labels(each).items()
            if len(gains := _gains(each, labels)) > 1
        }
        for title, each in swept.items()
    }
    values = sorted({v for sweep in sweeps.values() for gains in sweep.values() for v in gains})
    if not values:
        return
    yield Table(
        ["dataset", "method", *(f"λ = {value:g}" for value in values)],
        [
            [title, method, *(swept[title].metric.show_estimate(gains.get(v), "+") for v in values)]
            for title, sweep in sweeps.items()
            for method, gains in sweep.items()
        ],
        f"The paired difference from {CONTROL}, in points. Every λ is shown on the test rows, so "
        "the best of a row is an oracle's choice.",
    )
    yield Figure(
        "sweep",
        f"The difference from {CONTROL} as λ grows. The paper's range is shaded. Bars are one "
        "standard error over seeds.",
        functools.partial(sweep_of_lambda, sweeps),
    )


def _choices(comparison: Comparison, labels: Labels) -> dict[int, float]:
    """For each seed that has run every λ, the one that validates best; in a tie, the smallest."""
    curves = {v: comparison.by_seed(label, "validation_curve") for v, label in labels.items()}
    return {
        seed: max(curves, key=lambda value: round(np.mean(curves[value][seed]), 9))
        for seed in comparison.means(CONTROL)
        if len(curves) > 1 and all(seed in each for each in curves.values())
    }


def _choice_blocks(swept: dict[str, Comparison]) -> Iterator[Block]:
    rows = []
    for title, each in swept.items():
        labels, show = _labels(each).get(_TRACE, {}), each.metric.show_estimate
        if not (choices := _choices(each, labels)):
            continue
        control = {seed: each.means(CONTROL)[seed] for seed in choices}
        chosen = {seed: each.means(labels[value])[seed] for seed, value in choices.items()}
        literal = each.means(labels.get(_PRINTED_LAMBDA, ""))
        counts = sorted(Counter(choices.values()).items())
        rows.append(
            [
                title,
                show(differences(control)),
                show(differences(literal, control), "+"),
                show(differences(chosen, control), "+"),
                ", ".join(f"{value:g}" + f" (×{count})" * (count > 1) for value, count in counts),
                str(len(choices)),
            ]
        )
    if rows:
        yield Table(
            ["dataset", CONTROL, f"λ = {_PRINTED_LAMBDA:g}", "λ chosen", "the choices", "seeds"],
            rows,
            f"Test accuracy (%) of {CONTROL}, and the paired difference of {_TRACE} from it: at "
            "the paper's λ, and at the λ of the sweep that does best on each seed's validation "
            "rows. ± is one standard error over seeds.",
        )
