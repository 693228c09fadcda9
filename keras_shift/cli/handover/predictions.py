"""The CSV file that `predict` writes."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from keras_shift.files import written_atomically

from ..errors import InputError
from ..text import for_spreadsheets

Answers = tuple[dict[str, list[str]], np.ndarray]  # the kept columns; probabilities or values


def write(path: Path, classes: Sequence[str], parts: Iterable[Answers]) -> int:
    """Write the parts as they come, and return the number of rows. The file is whole or absent."""
    own = ["prediction", *(f"p_{name}" for name in classes)]
    names = np.array([for_spreadsheets(name) for name in classes], object)
    rows = 0
    with written_atomically(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        for kept, answers in parts:
            if clash := set(kept) & set(own):
                raise InputError(f"--keep {clash.pop()} would give two columns of that name.")
            columns = [list(map(for_spreadsheets, cells)) for cells in kept.values()]
            if classes:
                columns += [names[answers.argmax(axis=1)].tolist(), *map(_numbers, answers.T)]
            else:
                columns.append(_numbers(answers))
            if not rows:
                writer.writerow(map(for_spreadsheets, [*kept, *own]))
            writer.writerows(zip(*columns, strict=True))
            rows += len(answers)
    return rows


def _numbers(values: np.ndarray) -> list[str]:
    return [f"{value:.8g}" for value in values.tolist()]
