"""The tables of the tasks: each method's accuracy, and the share of the gap that it closes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from keras_shift.cli.compare.methods import CEILING, CONTROL
from keras_shift.cli.compare.metrics import METRICS
from keras_shift.cli.compare.outcomes import differences, in_order
from keras_shift.cli.records import Record
from keras_shift.cli.report.blocks import Block, Section, Table
from keras_shift.cli.statistics import Estimate

from .tasks import TASKS

_ACCURACY = METRICS["accuracy"]
_SMALLEST_GAP = 0.03  # a share of a smaller one would be mostly noise
_AT_ONCE = ("average", "merge")

Scores = dict[str, dict[int, float]]  # method → seed → accuracy


def sections(records: Sequence[Record]) -> list[Section]:
    tasks: dict[str, Scores] = defaultdict(lambda: defaultdict(dict))
    order = {name: place for place, name in enumerate(TASKS)}
    for record in sorted(records, key=lambda each: order.get(each.run.dataset, len(order))):
        run = record.run
        tasks[_title(record, records)][run.method][run.seed] = record.result.score or 0.0
    methods = in_order({record.run.method for record in records} - {CEILING, CONTROL})
    at_once = [method for method in methods if method.startswith(_AT_ONCE)]
    in_turn = [method for method in methods if method not in at_once]
    groups = {"Fragments in turn": in_turn, "Fragments at once": at_once}
    groups = {title: group for title, group in groups.items() if group} or {"References": []}
    return [Section(title, list(_tables(tasks, group))) for title, group in groups.items()]


def share_closed(scores: Scores, method: str) -> Estimate | None:
    """The ratio of the mean gain to the mean gap, with the delta method's standard error."""
    seeds = [seed for seed in scores[method] if seed in scores[CEILING] and seed in scores[CONTROL]]
    gain, gap = (
        np.array([scores[name][seed] - scores[CONTROL][seed] for seed in seeds])
        for name in (method, CEILING)
    )
    if not seeds or gap.mean() < _SMALLEST_GAP:
        return None
    share = gain.mean() / gap.mean()
    return Estimate.of((share + (gain - share * gap) / gap.mean()).tolist())


def _title(record: Record, records: Sequence[Record]) -> str:
    """The task, with what sets it apart if it was also run on other data or settings."""
    run = record.run
    title = f"made-up {run.dataset}" if "made-up" in run.settings["source"] else run.dataset
    if any(r.run.dataset == run.dataset and r.run.comparison != run.comparison for r in records):
        title += f" (epochs {run.settings['epochs']}, {run.settings['precision']}, "
        title += f"data {run.checksum[:8]})"
    return title


def _tables(tasks: dict[str, Scores], methods: list[str]) -> Iterator[Block]:
    counts = sorted({len(runs) for scores in tasks.values() for runs in scores.values()} - {0})
    seeds = "–".join(map(str, dict.fromkeys([counts[0], counts[-1]])))
    yield Table(
        ["method", *tasks],
        [
            [method, *(_ACCURACY.show_estimate(differences(s[method])) for s in tasks.values())]
            for method in (CEILING, CONTROL, *methods)
        ],
        f"Test accuracy (%) at the end, as the mean ± standard error over seeds ({seeds}).",
    )
    if methods:
        yield Table(
            ["method", *tasks],
            [[method, *(_closed(each, method) for each in tasks.values())] for method in methods],
            f"The share of the gap from {CONTROL} to {CEILING} that is closed, ± its standard "
            f"error. Where the gap is under {_ACCURACY.show(_SMALLEST_GAP)} points, the paired "
            f"difference from {CONTROL} in points.",
        )


def _closed(scores: Scores, method: str) -> str:
    if share := share_closed(scores, method):
        error = f" ± {100 * share.error:.0f}" if share.count > 1 else ""
        return f"{share.mean:z.0%}{error}"
    return _ACCURACY.show_estimate(differences(scores[method], scores[CONTROL]), "+")
