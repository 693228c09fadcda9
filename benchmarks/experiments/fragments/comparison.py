"""The records of one comparison, lined up by method and seed, and tested against the control."""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...records import Record
from ...statistics import Estimate, gain_p_value, holm
from .methods import CEILING, CONTROL, METHODS


@dataclass(frozen=True)
class Metric:
    """How a score is shown: its name, the factor applied to it, and the unit of a difference."""

    label: str
    factor: int
    digits: int
    unit: str

    def show(self, value: float, sign: str = "") -> str:
        return f"{value * self.factor:{sign}z.{self.digits}f}"

    def show_estimate(self, estimate: Estimate, sign: str = "") -> str:
        error = f" ± {self.show(estimate.error)}" if estimate.count > 1 else ""
        return self.show(estimate.mean, sign) + error


_METRICS = {"accuracy": Metric("accuracy (%)", 100, 1, "points"), "r2": Metric("R²", 1, 3, "in R²")}


class Comparison:
    """Successful runs that share a dataset and settings.

    Attributes:
        run: One of the runs, for what they share.
        details: Its details, for the same.
        outcomes: Method → seed → score, curve, matrix and notes. Methods are in the usual order.
    """

    def __init__(self, records: Sequence[Record]) -> None:
        self.run, self.details = records[0].run, records[0].result.details
        self.metric = _METRICS[records[0].result.metric]
        outcomes: dict[str, dict[int, dict[str, Any]]] = defaultdict(dict)
        for record, label in zip(records, _labels(records), strict=True):
            outcomes[label][record.run.seed] = record.result.details | {
                "score": record.result.score
            }
            for name, outcome in record.result.details.get("beside", {}).items():
                outcomes[name].setdefault(record.run.seed, outcome)
        self.outcomes = {label: outcomes[label] for label in sorted(outcomes, key=_position)}

    @classmethod
    def all_in(cls, records: Sequence[Record]) -> list["Comparison"]:
        grouped = defaultdict(list)
        for record in records:
            grouped[record.run.comparison].append(record)
        return [cls(group) for group in grouped.values()]

    def values(self, method: str, name: str) -> np.ndarray:
        """One of the method's outcomes, stacked over seeds."""
        return np.array([outcome[name] for outcome in self.outcomes[method].values()], float)

    def score(self, method: str) -> Estimate:
        return Estimate.of(self.values(method, "score").tolist())

    @functools.cached_property
    def gains(self) -> dict[str, Estimate]:
        """Each other method's difference from the control, over the seeds that both have."""
        control, gains = self.outcomes.get(CONTROL, {}), {}
        for method, runs in self.outcomes.items():
            paired = [
                runs[seed]["score"] - control[seed]["score"] for seed in runs if seed in control
            ]
            if paired and method != CONTROL:
                gains[method] = Estimate.of(paired)
        return gains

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
            resolution=1 / test_rows if self.metric is _METRICS["accuracy"] else 1e-3,
        )

    @functools.cached_property
    def adjusted_p_values(self) -> dict[str, float]:
        """The contenders' p-values, adjusted for their number. Too few seeds give no entry."""
        adjusted = zip(self.contenders, holm(list(map(self.p_value, self.contenders))), strict=True)
        return {method: p for method, p in adjusted if not math.isnan(p)}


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
