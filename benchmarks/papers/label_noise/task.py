"""The settings of one comparison, and the noisy training set that they give."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..entry import require_positive


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The defaults are those of the script that Fang et al. 2020 publish.

    Attributes:
        noise: The chance that a label outside the clean sample is wrong.
        pattern: A wrong label is any other class ("symmetric"), or the next one ("pair").
        rows: The number of training rows, the clean ones included. By default all.
        clean_rows: The size of the clean sample.
        learning_rate: For the mean loss. The authors' 3e-4 is for the sum over 256 rows.
        weight_decay: Their 1e-4, converted likewise.
        decay_every: The rate drops tenfold after each so many epochs.
        test_every: The epochs between two points of the learning curve.
    """

    noise: float = 0.4
    pattern: Literal["symmetric", "pair"] = "symmetric"
    rows: int | None = None
    clean_rows: int = 1000
    epochs: int = 400
    batch_size: int = 256
    optimizer: Literal["sgd", "adam"] = "sgd"
    learning_rate: float = 0.0768
    weight_decay: float = 3.90625e-7
    decay_every: int = 100
    test_every: int = 1

    def check(self) -> None:
        counts = "rows", "clean_rows", "epochs", "batch_size", "decay_every", "test_every"
        require_positive(self, *counts, "learning_rate")
        if self.noise >= 1:
            raise ValueError("noise is a share of the labels, so it must be below 1.")


@dataclass(frozen=True)
class Task:
    """Training rows with some wrong labels.

    Attributes:
        clean: The positions of the clean sample, which stays among the training rows.
        wrong: Which labels are wrong. This is for scoring alone.
    """

    x: np.ndarray
    y: np.ndarray
    classes: int
    clean: np.ndarray
    wrong: np.ndarray

    @classmethod
    def draw(
        cls, x: np.ndarray, y: np.ndarray, classes: int, settings: Settings, seed: int
    ) -> "Task":
        rng = np.random.default_rng(seed)
        rows = rng.permutation(len(y))[: settings.rows]
        wrong = rng.random(len(rows)) < settings.noise
        wrong[: settings.clean_rows] = False
        step = 1 if settings.pattern == "pair" else rng.integers(1, classes, len(rows))
        labels = (y[rows].astype(int) + wrong * step) % classes
        return cls(x[rows], labels, classes, np.arange(settings.clean_rows), wrong)
