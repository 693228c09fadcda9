"""The README's two tables, drawn from the records of the suites `forgetting` and `adaptation`.

None of our columns uses validation data or labels from after deployment. Each stands beside the
untreated model and a simple rival, and the rows where we lose are kept.
"""

from collections.abc import Callable, Iterable, Sequence

from keras_shift.cli.records import Record
from keras_shift.cli.report.blocks import Table
from keras_shift.cli.statistics import mean_and_error

_TASKS = {
    "gas": "Gas sensors that drift over eight batches †",
    "office": "Office objects, photographed by four sources †",
    "rotated": "Clothes, turned further in each of ten fragments †",
    "classes": "Clothes, with two new classes in each of five †",
    "cameras": "Clothes from three simulated cameras",
    "permuted": "Clothes in ten pixel orders",
    "cifar": "CIFAR-10 in five styles",
    "random": "Clothes with no shift †",
}
_METHODS = {
    "sequential": "Plain training",
    "replay": "Keeping 6% of the rows",
    "moments": "keras-shift, in turn",
    "average": "Averaged weights",
    "merge": "keras-shift, merged",
    "pooled": "All data pooled",
}

# Title → the dataset, the part of a record's details, and the condition in that part.
_CONDITIONS = {
    "Corrupted CIFAR-10, all classes": (
        "cifar10",
        "groups",
        "Corrupted, groups of 100, all classes",
    ),
    "Corrupted CIFAR-10, a skewed mix of classes": (
        "cifar10",
        "groups",
        "Corrupted, groups of 100, Dirichlet(0.1)",
    ),
    "Clean CIFAR-10, a skewed mix": ("cifar10", "groups", "Clean, groups of 100, Dirichlet(0.1)"),
    "A CIFAR-10 stream, sorted by class, through 19 corruptions": (
        "cifar10",
        "streams",
        "Sorted by class, 19 corruptions in turn",
    ),
    "New people's activity recordings": ("hapt", "groups", "Each unseen subject's sessions"),
    "The same recordings as a stream": ("hapt", "streams", "Unseen subjects in turn"),
    "Aged gas sensors, all classes": (
        "gas_drift",
        "groups",
        "A later batch, groups of 100, all classes",
    ),
    "Aged gas sensors, a skewed mix": (
        "gas_drift",
        "groups",
        "A later batch, groups of 100, Dirichlet(0.1)",
    ),
}
_RIVALS = {"groups": ("plain", "prior"), "streams": ("plain", "buffer")}


def forgetting(records: Sequence[Record]) -> Table:
    """Each task's final accuracy under each way to train."""
    rows, counts = [], set()
    for task, title in _TASKS.items():
        runs, cells = _runs_on(task, records), []
        for method in _METHODS:
            scores = [run.result.score or 0.0 for run in runs if run.run.method == method]
            cells.append(_percent(scores) if scores else "not run")
            counts.add(len(scores))
        rows.append([title, *cells])
    return Table(["Data that cannot be pooled", *_METHODS.values()], rows, _caption(counts - {0}))


def adaptation(records: Sequence[Record]) -> Table:
    """Each condition's accuracy unadapted, under its best rival, and with a reference."""
    rows, counts = [], set()
    for title, (dataset, part, condition) in _CONDITIONS.items():
        seeds = [run.result.details[part][condition] for run in _runs_on(dataset, records)]
        # A record holds the accuracy of fixed statistics, and each method's gain over it.
        scores = {
            method: [seed["fixed"] + seed[method] for seed in seeds]
            for method in (*_RIVALS[part], "reference")
        }
        rival = max((scores[method] for method in _RIVALS[part]), key=sum)
        fixed = [seed["fixed"] for seed in seeds]
        rows.append([title, *map(_percent, (fixed, rival, scores["reference"]))])
        counts.add(len(seeds))
    header = ["New data, with no labels", "Not adapted", "Re-measured statistics", "keras-shift"]
    return Table(header, rows, _caption(counts))


HEADLINES: dict[str, Callable[[Sequence[Record]], Table]] = {
    "forgetting": forgetting,
    "adaptation": adaptation,
}


def _runs_on(dataset: str, records: Sequence[Record]) -> list[Record]:
    """The successful runs on `dataset`, which must be comparable with one another."""
    runs = [each for each in records if each.run.dataset == dataset and each.status == "ok"]
    if (settings := len({each.run.comparison for each in runs})) != 1:
        raise LookupError(
            f"The headline needs runs on {dataset} under one set of settings, and the records have "
            f"{settings}. Run the suite into an empty folder."
        )
    return runs


def _percent(scores: Sequence[float]) -> str:
    return mean_and_error([100 * score for score in scores], digits=1)


def _caption(counts: Iterable[int]) -> str:
    fewest, *others = sorted(counts)
    seeds = f"{fewest} to {others[-1]}" if others else fewest
    return f"Test accuracy (%): the mean ± its standard error over {seeds} seeds."
