"""What a network has to beat: one answer for every row, and gradient boosting on a table.

They are runs of a comparison, with its splits, but no methods. The run that gives one answer also
records `duplicates`, the test rows whose inputs are among the training rows, and `origin`, the
words that told the command which data to read and how to train.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..datasets import Source
from ..execution import Job
from ..hardware import Hardware
from ..records import Result, Run
from .metrics import logits_of
from .scoring import Tester, summary
from .settings import Settings
from .task import Task, joined, prepare

MAJORITY, MEAN, BOOSTING = "majority", "mean", "boosting"
REFERENCES = {
    BOOSTING: "gradient boosting on the pooled rows",
    MAJORITY: "always the commonest class",
    MEAN: "always the mean",
}

_MOST_CLASSES = 30  # boosting grows a hundred trees for each


def jobs(source: Source, settings: Settings, seeds: int, origin: dict[str, Any]) -> Iterator[Job]:
    dataset = source.dataset
    names = [MAJORITY if dataset.class_names else MEAN]
    if dataset.x.ndim == 2 and len(dataset.class_names) <= _MOST_CLASSES:
        names.append(BOOSTING)
    for seed in range(seeds):
        for name in names:
            run = Run("fragments", dataset.name, source.checksum, settings.stored(), name, {}, seed)
            yield Job(
                run,
                functools.partial(_perform, run, source, settings, origin),
                is_portable=settings.is_dense_on(source),
            )


def _perform(
    run: Run, source: Source, settings: Settings, origin: dict[str, Any], _: Hardware
) -> Result:
    task = prepare(source.dataset, settings, run.seed)
    x, y = joined(task.training.fragments)
    details = task.sizes()
    if run.method == BOOSTING:
        outputs = _boosted(x, y, task, run.seed)
    else:
        answer = logits_of(_shares(y, task.classes)) if task.classes else y.mean(axis=0)
        outputs = np.tile(answer, (len(task.test[0]), 1))
        details |= {"duplicates": _duplicates(x, task.test[0]), "origin": origin}
        if task.classes:
            details["answer"] = source.dataset.class_names[answer.argmax()]
    tester = Tester(task)
    details |= summary({"score": tester.scores(outputs)}, [tester.by_fragment(outputs)])
    return Result(task.metric, details.pop("score"), details)


def _shares(y: np.ndarray, classes: int) -> np.ndarray:
    return np.bincount(y, minlength=classes) / len(y)


def _boosted(x: np.ndarray, y: np.ndarray, task: Task, seed: int) -> np.ndarray:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    # Early stopping holds rows out class by class, which a class of one row does not allow.
    options = {"early_stopping": False, "max_bins": 63, "random_state": seed}
    if not task.classes:
        regressor = HistGradientBoostingRegressor(**options).fit(x, y[:, 0])
        return regressor.predict(task.test[0])[:, None]
    # Without the penalty, a rare class gives leaves with next to no curvature, and huge steps.
    classifier = HistGradientBoostingClassifier(l2_regularization=1.0, **options).fit(x, y)
    probabilities = np.zeros((len(task.test[0]), task.classes))
    seen = classifier.classes_
    probabilities[:, seen] = classifier.predict_proba(task.test[0])[:, : len(seen)]
    return logits_of(probabilities)


def _duplicates(training: np.ndarray, test: np.ndarray) -> int:
    seen = {hash(row.tobytes()) for row in training}
    return sum(hash(row.tobytes()) in seen for row in test)
