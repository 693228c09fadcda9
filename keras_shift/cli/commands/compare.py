"""`compare`: plan each method's runs, do them, and say which method to use."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import options, terminal
from ..compare import backbone, references, runs, shift
from ..compare.methods import DEFAULT_METHODS, METHODS, PRIVATE
from ..compare.outcomes import Comparison
from ..compare.settings import MOST_FRAGMENTS, Settings
from ..compare.summary import summary
from ..datasets import Source, suggest_backbone
from ..errors import InputError, users_input
from ..execution import Job
from ..flags import DEMO, FOR_PROCESSES, MOST_PROCESSES, SEEDS
from ..folder import Folder
from ..hardware import Hardware, cores
from ..records import Record
from ..session import run_and_report, show_report
from ..spelling import as_flags

_FEWER_SEEDS, _MANY_FRAGMENTS = 3, 30
_FINE_TUNED = ("pooled", "sequential", "moments")
_SMALL_TABLE_BYTES = 2**25
_FORMAT = ("delimiter", "decimal", "encoding", "header", "sheet")  # a coding holds the other flags


def run(arguments: argparse.Namespace) -> int:
    backbone.check(arguments)
    names = arguments.data or [DEMO]
    sources = [options.load(name, arguments) for name in names]

    hardware = Hardware.find(arguments.strategy)
    keys = ("network", "epochs", "batch_size", "learning_rate", "scaling", "metric")
    jobs: list[Job] = []
    can_share = hardware.is_one_cpu
    for name, source in zip(names, sources, strict=True):
        chosen = {key: getattr(arguments, key) for key in keys}
        chosen |= _guarantee(source, arguments)
        if arguments.backbone:
            prepare = backbone.whole if arguments.fine_tune else backbone.features_of
            source, fixed = prepare(source, arguments)
            chosen |= fixed
        elif not arguments.network:
            suggest_backbone(source.dataset)
        named = (METHODS[each] for each in arguments.methods or ())
        chosen["needs_epochs"] = arguments.backbone or any(each.needs_epochs for each in named)
        with users_input():
            settings = options.settings(
                source, arguments, precision=arguments.mixed_precision, as_train=True, **chosen
            )
        methods, seeds = _methods_and_seeds(arguments, settings.fragments)
        if arguments.epsilon and not set(PRIVATE) & set(methods):
            methods = [*methods, *PRIVATE[: 1 + ("merge" in methods)]]
        trained = runs.jobs("fragments", source, [settings], runs.as_defined(methods), seeds)
        jobs += map(runs.grouped_by_method, trained)
        jobs += references.jobs(source, settings, seeds, _origin(name, arguments, settings))
        jobs.append(shift.job(source, settings))
        can_share &= _is_small(source, settings)
    processes = (arguments.processes or min(cores(), MOST_PROCESSES)) if can_share else 1
    if processes < (arguments.processes or 1):
        terminal.note(f"One process does the runs: --processes is only for {FOR_PROCESSES}.")
    show = _show_json if arguments.json else show_report
    status = run_and_report(jobs, Folder(arguments.out), hardware, show=show, processes=processes)
    if hardware.is_chief and not (arguments.data or arguments.json):
        terminal.say("Now try your own data: keras-shift compare FILE --target COLUMN --by COLUMN")
    return status


def _guarantee(source: Source, arguments: argparse.Namespace) -> dict[str, Any]:
    dataset = source.dataset
    if not arguments.epsilon and (arguments.delta or set(PRIVATE) & set(arguments.methods or ())):
        raise InputError("--delta and the private methods need --epsilon. Give that too.")
    is_flat = dataset.x.ndim == 2 or arguments.backbone
    if arguments.epsilon and (arguments.fine_tune or not (dataset.class_names and is_flat)):
        raise InputError("--epsilon is for classes, on a table or on a frozen --backbone.")
    return {"epsilon": arguments.epsilon, "delta": arguments.delta}


def _is_small(source: Source, settings: Settings) -> bool:
    """Whether a run keeps only one core busy, and each process can afford a copy of the rows."""
    return settings.is_dense_on(source) and source.dataset.x.nbytes <= _SMALL_TABLE_BYTES


def _methods_and_seeds(arguments: argparse.Namespace, fragments: int) -> tuple[Sequence[str], int]:
    """Each fragment takes some time however small it is, and `merge` holds a model for each."""
    if arguments.fine_tune:
        return arguments.methods or _FINE_TUNED, arguments.seeds or _FEWER_SEEDS
    if not _MANY_FRAGMENTS < fragments <= MOST_FRAGMENTS:
        return arguments.methods or DEFAULT_METHODS, arguments.seeds or SEEDS
    if not (arguments.methods and arguments.seeds):
        terminal.note(
            f"With {fragments:,} fragments, the defaults are {_FEWER_SEEDS} seeds and no merge, to "
            "save time. --seeds and --methods change that."
        )
    methods = [name for name in DEFAULT_METHODS if name != "merge"]
    return arguments.methods or methods, arguments.seeds or _FEWER_SEEDS


def _origin(name: str, arguments: argparse.Namespace, settings: Settings) -> dict[str, Any]:
    """The words with which `train` reads the same data, and trains the same network."""
    reading = options.reading(arguments)
    form = {key: value for key, value in reading.items() if key in _FORMAT}
    network = {"network": settings.network, "mixed_precision": arguments.mixed_precision}
    if arguments.backbone:
        network |= {"network": None, "backbone": arguments.backbone, "pixels": arguments.pixels}
    return {
        "data": name,
        "by": reading.pop("by", None),
        "reading": as_flags(reading),
        "format": as_flags(form),
        "network": as_flags(network),
        "training": as_flags(
            {
                "fine_tune": arguments.fine_tune or None,
                "epochs": settings.epochs,
                "batch_size": arguments.batch_size,
                "learning_rate": arguments.learning_rate,
            }
        ),
    }


def _show_json(records: list[Record], page: Path) -> None:
    runs = [each for each in records if each.run.kind == "fragments" and each.status == "ok"]
    found = [summary(each) | {"report": str(page)} for each in Comparison.all_in(runs)]
    terminal.show_json(found)
