"""The scores that `--metric` offers, and how each is shown.

A measure scores many subsets of the same rows at once, because a run needs its score with each
block of test rows left out. Outputs are logits, or the values of a regression.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..statistics import Estimate

Measure = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def _means(values: np.ndarray, subsets: np.ndarray) -> np.ndarray:
    return subsets @ values.astype(float) / subsets.sum(axis=1)


def _mean_of_defined(by_class: list[np.ndarray]) -> np.ndarray:
    return np.nansum(by_class, axis=0) / np.isfinite(by_class).sum(axis=0)


def _log_probabilities(logits: np.ndarray) -> np.ndarray:
    logits = logits.astype(float)
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def _accuracy(y: np.ndarray, logits: np.ndarray, subsets: np.ndarray) -> np.ndarray:
    return _means(logits.argmax(axis=1) == y, subsets)


def _balanced_accuracy(y: np.ndarray, logits: np.ndarray, subsets: np.ndarray) -> np.ndarray:
    right = logits.argmax(axis=1) == y
    return _mean_of_defined([_means(right[y == c], subsets[:, y == c]) for c in np.unique(y)])


def _auc(y: np.ndarray, logits: np.ndarray, subsets: np.ndarray) -> np.ndarray:
    """The mean over classes of each against the rest. A tie counts half."""
    scores, areas = _log_probabilities(logits), []
    for label in np.unique(y):
        order = np.argsort(scores[:, label])
        _, ties = np.unique(scores[order, label], return_index=True)
        inside, outside = (
            np.add.reduceat(subsets[:, order] & side[order], ties, axis=1, dtype=float)
            for side in (y == label, y != label)
        )
        wins = (inside * (outside.cumsum(axis=1) - outside / 2)).sum(axis=1)
        areas.append(wins / (inside.sum(axis=1) * outside.sum(axis=1)))
    return _mean_of_defined(areas)


def _log_loss(y: np.ndarray, logits: np.ndarray, subsets: np.ndarray) -> np.ndarray:
    return _means(-_log_probabilities(logits)[np.arange(len(y)), y], subsets)


def _r2(y: np.ndarray, values: np.ndarray, subsets: np.ndarray) -> np.ndarray:
    y = y.ravel().astype(float)
    variance = y.var() if np.ptp(y) else np.nan
    return 1 - _means(np.square(values.ravel() - y), subsets) / variance


def _mean_error(y: np.ndarray, values: np.ndarray, subsets: np.ndarray) -> np.ndarray:
    return _means(np.abs(values.ravel() - y.ravel().astype(float)), subsets)


@dataclass(frozen=True)
class Metric:
    """A score.

    Attributes:
        label: Its name for people.
        measure: Takes the labels, the outputs and a boolean matrix with a row for each subset.
        for_classes: Whether it is for classification, as opposed to regression.
        unit: What follows a difference in a sentence.
        factor: What a value is multiplied by for showing.
        digits: The decimals shown.
        sign: 1 if more is better, and −1 for a loss.
    """

    label: str
    measure: Measure
    for_classes: bool
    unit: str
    factor: int = 1
    digits: int = 3
    sign: int = 1

    def of_subsets(self, y: np.ndarray, outputs: np.ndarray, subsets: np.ndarray) -> np.ndarray:
        """NaN where the score is undefined, as it is for no rows, or for AUC with one class."""
        if not len(y):
            return np.full(len(subsets), np.nan)
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.measure(y, outputs, subsets)

    def of(self, y: np.ndarray, outputs: np.ndarray) -> float:
        return float(self.of_subsets(y, outputs, np.ones((1, len(y)), bool))[0])

    def show(self, value: float, sign: str = "") -> str:
        return f"{value * self.factor:{sign}z.{self.digits}f}"

    def show_estimate(self, estimate: Estimate | None, sign: str = "") -> str:
        if estimate is None:
            return ""
        error = f" ± {self.show(estimate.error)}" if estimate.count > 1 else ""
        return self.show(estimate.mean, sign) + error


METRICS = {
    "accuracy": Metric("accuracy (%)", _accuracy, True, "points", 100, 1),
    "balanced-accuracy": Metric(
        "balanced accuracy (%)", _balanced_accuracy, True, "points", 100, 1
    ),
    "auc": Metric("AUC", _auc, True, "in AUC"),
    "log-loss": Metric("log loss", _log_loss, True, "in log loss", sign=-1),
    "r2": Metric("R²", _r2, False, "in R²"),
    "mae": Metric("mean error", _mean_error, False, "in mean error", sign=-1),
}

_OTHER_NAMES = {"r²": "r2", "mean-error": "mae", "logloss": "log-loss", "roc-auc": "auc"}


def metric_named(text: str) -> str:
    """A metric's name as `METRICS` spells it."""
    name = text.strip().lower().replace("_", "-").replace(" ", "-")
    name = _OTHER_NAMES.get(name, name)
    if name not in METRICS:
        raise ValueError(f"a metric is one of {', '.join(METRICS)}; received {text!r}")
    return name


def logits_of(probabilities: np.ndarray) -> np.ndarray:
    """Logits that give these probabilities, but for a floor that keeps the log loss finite."""
    return np.log(np.maximum(np.asarray(probabilities, float), 1e-15))


def score(name: str, y: np.ndarray, predictions: np.ndarray) -> float:
    """The score of each class's probability, or of a regression's values. NaN if undefined."""
    metric = METRICS[name]
    return metric.of(y, logits_of(predictions) if metric.for_classes else predictions)
