"""The records of one comparison, lined up by method and seed, and tested against the control."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..records import Record, Run
from ..statistics import Estimate, gain_p_value, holm
from .methods import CEILING, CONTROL, METHODS
from .metrics import METRICS


class Comparison:
    """Successful runs that share a dataset and settings.

    Attributes:
        run: One of the runs, for what they share.
        details: Its details, for the same.
        runs: One run of each method.
        outcomes: Method → seed → score, curve, matrix and notes. Methods are in the usual order.
    """

    def __init__(self, records: Sequence[Record]) -> None:
        self.run, self.details = records[0].run, records[0].result.details
        self.metric = METRICS[records[0].result.metric]
        outcomes: dict[str, dict[int, dict[str, Any]]] = defaultdict(dict)
        self.runs: dict[str, Run] = {}
        for record, label in zip(records, _labels(records), strict=True):
            self.runs[label] = record.run
            outcomes[label][record.run.seed] = record.result.details | {
                "score": record.result.score
            }
            for name, outcome in record.result.details.get("beside", {}).items():
                outcomes[name].setdefault(record.run.seed, outcome)
        self.outcomes = {label: outcomes[label] for label in in_order(outcomes)}

    @classmethod
    def all_in(cls, records: Sequence[Record]) -> list["Comparison"]:
        grouped = defaultdict(list)
        for record in records:
            grouped[record.run.comparison].append(record)
        return [cls(group) for group in grouped.values()]

    @classmethod
    def series_in(
        cls, records: Sequence[Record], varying: Sequence[str] = ("fragments",)
    ) -> dict[str, list["Comparison"]]:
        """By title, the comparisons that differ in the `varying` settings alone."""
        comparisons = sorted(cls.all_in(records), key=lambda each: -each.fragments)
        series = defaultdict(list)
        for each in comparisons:
            series[each.title(comparisons, ignored=varying)].append(each)
        return dict(sorted(series.items()))

    def title(self, others: Sequence["Comparison"], ignored: Sequence[str] = ()) -> str:
        """The dataset's name, and what sets this comparison apart from others on the same name."""
        namesakes = [each._facts for each in others if each.run.dataset == self.run.dataset]
        apart = [
            _setting(name, value)
            for name, value in self._facts.items()
            if name not in ignored and any(other.get(name) != value for other in namesakes)
        ]
        if self.run.settings["corruption"] and len({f["corruption"] for f in namesakes}) == 1:
            apart.append(_setting("corruption", self.run.settings["corruption"]))
        text = ", ".join(filter(None, apart))
        return self.run.dataset + (f" ({text})" if text else "")

    @property
    def _facts(self) -> dict[str, Any]:
        return self.run.settings | {"data": self.run.checksum[:8]}

    @property
    def fragments(self) -> int:
        return len(self.details["fragments"])

    @property
    def seeds(self) -> str:
        """How many seeds the methods have: `5`, or `2–5` while runs are missing."""
        counts = sorted({len(runs) for runs in self.outcomes.values()})
        return str(counts[0]) if len(counts) == 1 else f"{counts[0]}–{counts[-1]}"

    def by_seed(self, method: str, name: str = "score") -> dict[int, float]:
        runs = self.outcomes.get(method, {})
        return {seed: outcome[name] for seed, outcome in runs.items() if name in outcome}

    def means(self, method: str) -> dict[int, float]:
        """By seed, the mean of the scores after each fragment."""
        return {
            seed: float(np.mean(curve)) for seed, curve in self.by_seed(method, "curve").items()
        }

    def values(self, method: str, name: str) -> np.ndarray:
        """One of the method's outcomes, stacked over seeds."""
        return np.array([outcome[name] for outcome in self.outcomes[method].values()], float)

    def score(self, method: str) -> Estimate:
        return Estimate.of(self.values(method, "score").tolist())

    @functools.cached_property
    def gains(self) -> dict[str, Estimate]:
        """Each other method's difference from the control, over the seeds that both have."""
        control = self.by_seed(CONTROL)
        return {
            method: gain
            for method in self.outcomes
            if method != CONTROL and (gain := differences(self.by_seed(method), control))
        }

    @property
    def contenders(self) -> list[str]:
        """The methods that may beat the control. Pooling is what they try to do without."""
        return [method for method in self.gains if method != CEILING]

    def p_value(self, method: str) -> float:
        """The p-value of a method's gain, taken alone."""
        test_rows = self.details["test_rows"]
        redrawn = test_rows if self.run.settings["test_share"] else 0
        return gain_p_value(
            self.gains[method],
            test_per_train=redrawn / sum(self.details["training_rows"]),
            resolution=1 / test_rows if self.metric is METRICS["accuracy"] else 1e-3,
        )

    @functools.cached_property
    def adjusted_p_values(self) -> dict[str, float]:
        """The contenders' p-values, adjusted for their number. Too few seeds give no entry."""
        adjusted = zip(self.contenders, holm(list(map(self.p_value, self.contenders))), strict=True)
        return {method: p for method, p in adjusted if not math.isnan(p)}


def differences(
    scores: dict[int, float], baseline: dict[int, float] | None = None
) -> Estimate | None:
    """The mean of `scores`, less any `baseline`, over the seeds that both have."""
    if baseline is None:
        baseline = dict.fromkeys(scores, 0.0)
    paired = [score - baseline[seed] for seed, score in scores.items() if seed in baseline]
    return Estimate.of(paired) if paired else None


def in_order(labels: Iterable[str]) -> list[str]:
    """Methods in the order of `METHODS`."""
    return sorted(labels, key=_position)


def _setting(name: str, value: Any) -> str:
    if name == "corruption":
        return f"generated corruptions of severity {value}" if value else ""
    words = name.replace("_", " ")
    if isinstance(value, bool):
        return words if value else ""
    return f"{words} {'all' if value is None else value}"


def _labels(records: Sequence[Record]) -> list[str]:
    """Each run's method, with its options where the same name was run with several."""
    options = [", ".join(f"{k} {v}" for k, v in sorted(r.run.options.items())) for r in records]
    variants = defaultdict(set)
    for record, text in zip(records, options, strict=True):
        variants[record.run.method].add(text)
    return [
        record.run.method + (f" ({text})" if len(variants[record.run.method]) > 1 else "")
        for record, text in zip(records, options, strict=True)
    ]


def _position(label: str) -> tuple[int, str]:
    name = label.partition(" ")[0]
    return list(METHODS).index(name) if name in METHODS else len(METHODS), label
