"""The records of one comparison, lined up by method and seed, and tested against the control."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..records import Record, Run, by_comparison
from ..statistics import Estimate
from .gains import Gain, from_accuracies, from_blocks, from_seeds
from .methods import CONTROL, METHODS
from .metrics import METRICS
from .references import MAJORITY, MEAN, REFERENCES

FEWEST_TEST_ROWS = 20  # for a fragment to count as the worst


class Comparison:
    """Successful runs that share a dataset and settings.

    Attributes:
        run: One of the runs, for what they share.
        details: Its details, for the same.
        runs: One run of each method.
        outcomes: Method or reference → seed → what `scoring` describes, in the usual order.
        methods: The keys of `outcomes` that are no references.
        seconds: Each method's quickest run. The first also pays for compiling.
        constant_name, constant: The reference that gives one answer, and one of its outcomes.
    """

    def __init__(self, records: Sequence[Record]) -> None:
        self.run, self.details = records[0].run, records[0].result.details
        self.metric_name = records[0].result.metric
        self.metric = METRICS[self.metric_name]
        self.seconds: dict[str, float] = {}
        outcomes: dict[str, dict[int, dict[str, Any]]] = defaultdict(dict)
        self.runs: dict[str, Run] = {}
        for record, label in zip(records, _labels(records), strict=True):
            self.runs[label] = record.run
            self.seconds[label] = min(record.seconds, self.seconds.get(label, math.inf))
            outcome = record.result.details | {"score": record.result.score}
            outcomes[label][record.run.seed] = with_next(outcome)
            for name, outcome in record.result.details.get("beside", {}).items():
                outcomes[name].setdefault(record.run.seed, with_next(outcome))
        self.outcomes = {label: outcomes[label] for label in in_order(outcomes)}
        self.methods = [label for label in self.outcomes if label not in REFERENCES]
        self.constant_name = next((name for name in (MAJORITY, MEAN) if name in outcomes), None)
        self.constant = next(iter(outcomes.get(self.constant_name or "", {}).values()), {})

    @classmethod
    def all_in(cls, records: Sequence[Record]) -> list["Comparison"]:
        return [cls(group) for group in by_comparison(records)]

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
        namesakes = [_facts(each.run) for each in others if each.run.dataset == self.run.dataset]
        apart = [
            _setting(name, value)
            for name, value in _facts(self.run).items()
            if name not in ignored and any(other.get(name) != value for other in namesakes)
        ]
        if self.run.settings["corruption"] and len({f["corruption"] for f in namesakes}) == 1:
            apart.append(_setting("corruption", self.run.settings["corruption"]))
        text = ", ".join(filter(None, apart))
        return self.run.dataset + (f" ({text})" if text else "")

    @property
    def fragments(self) -> int:
        return len(self.details["fragments"])

    @property
    def seeds(self) -> str:
        """How many seeds the methods have: `5`, or `2–5` while runs are missing."""
        counts = sorted(
            {len(runs) for name, runs in self.outcomes.items() if name in self.methods} or {0}
        )
        return str(counts[0]) if len(counts) == 1 else f"{counts[0]}–{counts[-1]}"

    def by_seed(self, method: str, name: str = "score") -> dict[int, Any]:
        runs = self.outcomes.get(method, {})
        return {seed: each[name] for seed, each in runs.items() if each.get(name) is not None}

    def means(self, method: str) -> dict[int, float]:
        """By seed, the mean of the scores after each fragment."""
        return {
            seed: float(np.mean(curve)) for seed, curve in self.by_seed(method, "curve").items()
        }

    def values(self, method: str, name: str) -> np.ndarray:
        """One of the method's outcomes, stacked over seeds."""
        return np.array(list(self.by_seed(method, name).values()), float)

    def score(self, method: str, name: str = "score") -> Estimate:
        return Estimate.of(self.values(method, name).tolist())

    @functools.cached_property
    def gains(self) -> dict[str, Estimate]:
        """Each other method's difference from the control, with its error over seeds alone."""
        control = self.by_seed(CONTROL)
        return {
            method: gain
            for method in self.methods
            if method != CONTROL and (gain := differences(self.by_seed(method), control))
        }

    def gain(self, method: str, baseline: str, on: str = "score") -> Gain | None:
        """How much better `method` is, over the seeds that both have. `on` may be "next"."""
        seeds = [seed for seed in self.by_seed(method, on) if seed in self.by_seed(baseline, on)]
        if not seeds:
            return None
        pairs = [(self.outcomes[method][seed], self.outcomes[baseline][seed]) for seed in seeds]
        ahead = self.metric.sign * np.array([ours[on] - theirs[on] for ours, theirs in pairs])
        if all("left_out" in outcome for pair in pairs for outcome in pair):
            blocks = np.array([[each["left_out"][on] for each in pair] for pair in pairs], float)
            return from_blocks(ahead, self.metric.sign * (blocks[:, 0] - blocks[:, 1]))
        test_rows, share = self.details["test_rows"], self.run.settings["test_share"]
        if self.metric_name == "accuracy":
            scores = np.array([[each[on] for each in pair] for pair in pairs]).T
            return from_accuracies(scores[0], scores[1], test_rows, share or 1)
        return from_seeds(ahead, bool(share) * test_rows / sum(self.details["training_rows"]))

    def adapting(self, method: str, on: str = "score") -> Estimate | None:
        """What the same network gains from each fragment's own normalization statistics."""
        adapted = self.by_seed(method, "adapted" if on == "score" else "adapted_next")
        pair = adapted, self.by_seed(method, on)
        return differences(*pair[:: self.metric.sign])

    def finals(self, method: str) -> np.ndarray:
        """The final score on each fragment's test rows, as a mean over seeds. NaN for none."""
        matrices = np.ma.masked_invalid(self.values(method, "matrix"))
        is_averaged = method in METHODS and METHODS[method].averaged
        return matrices[:, 0 if is_averaged else -1 :].mean(axis=(0, 1)).filled(np.nan)

    def worst(self, method: str) -> tuple[str, float] | None:
        """The fragment that is served worst at the end, of those with enough test rows."""
        scores, sizes = self.finals(method), np.array(self.details["training_rows"])
        if not len(scores):
            return None
        scores[sizes * self.details["test_rows"] / sizes.sum() < FEWEST_TEST_ROWS] = np.nan
        if np.isfinite(scores).sum() < 2:
            return None
        at = np.nanargmin(self.metric.sign * scores)
        return self.details["fragments"][at], float(scores[at])


def differences(
    scores: dict[int, float], baseline: dict[int, float] | None = None
) -> Estimate | None:
    """The mean of `scores`, less any `baseline`, over the seeds that both have."""
    if baseline is None:
        baseline = dict.fromkeys(scores, 0.0)
    paired = [score - baseline[seed] for seed, score in scores.items() if seed in baseline]
    return Estimate.of(paired) if paired else None


def with_next(outcome: dict[str, Any]) -> dict[str, Any]:
    """An outcome of release 0.1 has no `next`, but its matrix holds the scores for one."""
    matrix = np.array(outcome.get("matrix", []), float)
    if "left_out" in outcome or matrix.ndim < 2 or not np.isfinite(matrix.diagonal(1)).any():
        return outcome
    return outcome | {"next": float(np.nanmean(matrix.diagonal(1)))} if len(matrix) > 1 else outcome


def in_order(labels: Iterable[str]) -> list[str]:
    """Methods in the order of `METHODS`."""
    return sorted(labels, key=_position)


def _facts(run: Run) -> dict[str, Any]:
    return run.settings | {"data": run.checksum[:8]}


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
