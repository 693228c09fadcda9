"""What the report says about the runs of the three `adapt-` kinds. `methods.py` has the details."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_shift.cli.records import Record, Result, by_comparison
from keras_shift.cli.report.blocks import Section, Table
from keras_shift.cli.statistics import mean_and_error
from keras_shift.cli.text import counted

BATCH_SIZE = 16
BUFFER_ROWS = 256
BUFFER_STEP = 5

# A gain or loss smaller than this makes either advice right.
_NEGLIGIBLE = 0.01

_OURS = {"reference": "Reference", "outputs": "Reference and outputs"}
_COLUMNS = {
    "groups": {"plain": "Plain", "prior": "Plain, prior of 64", **_OURS},
    "streams": {"plain": "Each batch", "buffer": "Rolling buffer", **_OURS},
}
_CAPTIONS = {
    "groups": '"Advice" is the share of groups for which check_adaptation was right: it said to '
    "adapt and that lost no more than a point, or not to and that missed no more.",
    "streams": f"The batches have {BATCH_SIZE} rows. The buffer normalizes each by the last "
    f"{BUFFER_ROWS} rows, and is scored on every {BUFFER_STEP}th batch.",
}


def result(groups: dict[str, Any], streams: dict[str, Any]) -> Result:
    """A run's result. Its score is the mean accuracy with the reference over all conditions."""
    each = [found["fixed"] + found["reference"] for found in (groups | streams).values()]
    details = {"conditions": [*groups, *streams], "groups": groups, "streams": streams}
    return Result("accuracy", round(float(np.mean(each)), 4), details)


def columns(record: Record) -> dict[str, Any]:
    details = record.result.details
    found = details["groups"] | details["streams"]
    return {f"gain: {name}": found[name]["reference"] for name in details["conditions"]}


def sections(records: Sequence[Record]) -> list[Section]:
    return [
        Section(f"{part.title()}: {runs[0].run.dataset}", [_table(part, runs)], runs[0].run.dataset)
        for runs in by_comparison(records)
        for part in _COLUMNS
    ]


def advice_is_right(advice: Sequence[Sequence[float]]) -> float:
    """The share of right advice, from pairs of whether it was to adapt and adapting's gain."""
    right = [gain >= -_NEGLIGIBLE if adapt else gain <= _NEGLIGIBLE for adapt, gain in advice]
    return float(np.mean(right))


def _table(part: str, runs: Sequence[Record]) -> Table:
    details = [run.result.details for run in runs]
    rows = []
    for condition in (name for name in details[0]["conditions"] if name in details[0][part]):
        seeds = [each[part][condition] for each in details]
        gains = ([100 * seed[method] for seed in seeds] for method in _COLUMNS[part])
        advice = [pair for seed in seeds for pair in seed.get("advice", ())]
        rows.append(
            [
                condition,
                f"{100 * np.mean([seed['fixed'] for seed in seeds]):.1f}",
                *(mean_and_error(gain, 1, "+") for gain in gains),
                *([f"{advice_is_right(advice):.0%}"] if advice else []),
            ]
        )
    header = ["Test data", "Fixed", *_COLUMNS[part].values(), *["Advice"] * (part == "groups")]
    caption = (
        "Accuracy (%) with fixed statistics, and each method's gain over it in points: the mean "
        f"and standard error over {counted(len(runs), 'seed')}. {_CAPTIONS[part]}"
    )
    return Table(header, rows, caption)
