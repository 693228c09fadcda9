"""Testing a method's network after each stage of its training.

An outcome holds:

- `score`: on the whole test set, at the end.
- `curve`: the same after each stage. `matrix`: for each stage, the score on each fragment's rows.
  With many fragments only some stages are tested, and `stages` lists them.
- `validation_curve`: like `curve`, on the validation rows, for choosing among runs.
- `next`: the mean score on each fragment's test rows, just before the method trains on it.
- `left_out`: `score` and `next` again, without each block of test rows in turn.
- `adapted`, `adapted_next`: the same two when each fragment's test rows are normalized by their
  own statistics, for a network that has normalization layers. With many fragments,
  `adapted_next` is `next` plus the mean gain on some of them.
- `notes`: what the method chose or measured at each stage.
"""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from .methods import Method
from .metrics import METRICS
from .task import Task

if TYPE_CHECKING:
    from .learner import Learner

BLOCKS = 40
_MOST_STAGES = 30
_MOST_ADAPTED = 10  # each adaptation copies and traces the network

Outcome = dict[str, Any]


class Tester:
    """Scores outputs for a task's test rows."""

    def __init__(self, task: Task) -> None:
        self._task, self._metric = task, METRICS[task.metric]
        # A row is in the same block for every seed, so the blocks show what the seeds share.
        blocks = np.random.default_rng(0).integers(BLOCKS, size=task.test_ids.max() + 1)
        self._subsets = blocks[task.test_ids] != np.arange(-1, BLOCKS)[:, None]

    def scores(self, outputs: np.ndarray, rows: Any = slice(None), blocks: int = BLOCKS) -> Any:
        """The score of the outputs for these test rows, and then without each of the blocks."""
        if not np.isfinite(outputs).all():
            raise FloatingPointError("training diverged: the predictions are not finite")
        y, subsets = self._task.test[1], self._subsets[: 1 + blocks, rows]
        if self._task.metric == "r2":
            # Against the whole test set's variance, so that the parts average to the whole.
            errors = np.square(outputs - y[rows], dtype=float)[:, 0]
            with np.errstate(invalid="ignore"):
                return 1 - subsets @ errors / subsets.sum(axis=1) / y.var(dtype=float)
        return self._metric.of_subsets(y[rows], outputs, subsets) * self._task.target_unit

    def validated(self, outputs: np.ndarray) -> float:
        """The score of the outputs for the validation rows."""
        score = self._metric.of(self._task.training.validation[1], outputs)
        return score if self._task.metric == "r2" else score * self._task.target_unit

    def by_fragment(self, outputs: np.ndarray) -> list[float]:
        return [self.scores(outputs[rows], rows, 0)[0] for rows in self._task.test_rows_of]


def train_and_test(
    method: Method, options: dict[str, Any], learner: "Learner", task: Task
) -> Outcome:
    tester, (x, _), count = Tester(task), task.test, len(task.names)
    tested, adapted = _spread(count, _MOST_STAGES), _spread(count - 1, _MOST_ADAPTED)
    adapts = learner.has_normalization and task.test_fragments is not None and not method.averaged
    stages, wholes, matrix, validated, nexts, adapting_gains = [], [], [], [], [], []
    notes: dict[str, list[float]] = defaultdict(list)
    for stage, noted in enumerate(method.train(learner, task.training, **options)):
        for name, value in noted.items():
            notes[name].append(float(f"{value:.4g}"))
        if stage in tested or not method.in_turn:
            outputs = learner.predict(x)
            stages.append(stage)
            wholes.append(tester.scores(outputs))
            matrix.append(tester.by_fragment(outputs))
            validated.append(tester.validated(learner.predict(task.training.validation[0])))
        following = task.test_rows_of[stage + 1 : stage + 2] if method.in_turn else []
        for rows in filter(len, following):
            nexts.append(tester.scores(learner.predict(x[rows]), rows))
            if adapts and stage in adapted:
                outputs = learner.predict_by_group(x[rows], np.zeros(len(rows), int))
                adapting_gains.append(tester.scores(outputs, rows, 0) - nexts[-1][0])
    finals = {"score": np.mean(wholes, axis=0) if method.averaged else wholes[-1]}
    if np.isfinite(nexts).any():
        finals["next"] = _mean_of_defined(nexts)
    outcome = summary(finals, matrix) | {
        "curve": _rounded([whole[0] for whole in wholes], 5),
        "validation_curve": _rounded(validated, 5),
        "notes": dict(notes),
    }
    if len(stages) <= stages[-1]:
        outcome["stages"] = stages
    if adapts and task.test_fragments is not None:
        outputs = learner.predict_by_group(x, task.test_fragments)
        outcome["adapted"] = tester.scores(outputs, blocks=0)[0]
    if np.isfinite(adapting_gains).any():
        outcome["adapted_next"] = outcome["next"] + _mean_of_defined(adapting_gains)[0]
    return outcome


def summary(scores: dict[str, np.ndarray], matrix: list[list[float]]) -> Outcome:
    """The part of an outcome that comes from what `Tester` returned."""
    return {
        **{name: float(values[0]) for name, values in scores.items()},
        "matrix": _rounded(matrix, 4),
        "left_out": {name: _rounded(values[1:], 7) for name, values in scores.items()},
    }


def _spread(count: int, most: int) -> set[int]:
    """At most so many of the numbers below `count`, evenly apart, with the first and the last."""
    return set(np.linspace(0, count - 1, most).round().astype(int).tolist())


def _mean_of_defined(scores: list[np.ndarray]) -> np.ndarray:
    """Over the fragments. A small one may have no score, or lose it with a block."""
    return np.ma.masked_invalid(scores).mean(axis=0).filled(np.nan)


def _rounded(values: Any, digits: int) -> np.ndarray:
    """To significant digits, since a mean error may be of any size."""
    values = np.asarray(values, float)
    return np.reshape([float(f"{value:.{digits}g}") for value in values.flat], values.shape)
