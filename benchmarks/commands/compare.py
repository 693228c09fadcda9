"""Train through fragments with several methods, and say which to use.

Each finished run is added to DIR/records.jsonl, so the same command resumes after a stop.
DIR/report.html and DIR/results.csv are then rebuilt from all of the folder's records.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from .. import terminal
from ..comparison import networks
from ..comparison.methods import DEFAULT_METHODS, METHODS, check_methods
from ..comparison.metrics import METRICS
from ..comparison.settings import MOST_FRAGMENTS, Scaling, Settings
from ..datasets import Source
from ..errors import users_input
from ..records import Record
from . import options

DEMO = "wdbc"
_SEEDS, _FEWER_SEEDS, _MANY_FRAGMENTS = 5, 3, 30
_MOST_PROCESSES, _SMALL_TABLE_BYTES = 8, 2**25
_FORKED = "small tables and dense networks on one CPU under Linux"
_FORMAT = ("delimiter", "decimal", "encoding", "header", "sheet")  # a coding holds the other flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "methods:\n" + "\n".join(f"  {n:14}{m.summary}" for n, m in METHODS.items())
    parser.add_argument(
        "data", nargs="*", metavar="DATA", help=f"{options.DATA_HELP} (default: {DEMO})"
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=options.RESULTS,
        metavar="DIR",
        help="the results folder (default: %(default)s)",
    )
    parser.add_argument(
        "--json", action="store_true", help="print a list with one JSON object for each dataset"
    )
    options.add_reading(parser)
    options.add_cutting(parser)
    group = parser.add_argument_group("training")
    group.add_argument(
        "--methods",
        type=options.checked(_methods),
        metavar="a,b",
        help=f"names from the list below, or all (default: {','.join(DEFAULT_METHODS)})",
    )
    whole: dict[str, Any] = {"type": options.at_least(1), "metavar": "N"}
    group.add_argument("--seeds", help=f"repeats of each method (default: {_SEEDS})", **whole)
    group.add_argument("--epochs", help="passes over each fragment (default: by size)", **whole)
    group.add_argument("--batch-size", help="(default: 32, or 64 for images)", **whole)
    group.add_argument(
        "--learning-rate", type=options.positive, metavar="RATE", help="Adam's (default: 0.001)"
    )
    group.add_argument(
        "--network",
        type=options.network,
        metavar="NET",
        help=f"{networks.HELP} (default: one that suits the data)",
    )
    group.add_argument(
        "--scaling",
        choices=get_args(Scaling),
        help="whose training rows set the scales: the first fragment's, all, or none, for a "
        "network that scales its own inputs (default: the first's, unless it is small or narrow)",
    )
    group.add_argument(
        "--metric",
        type=options.metric,
        metavar="NAME",
        help=f"{', '.join(METRICS)} (default: accuracy, or r2 for regression)",
    )
    options.add_hardware(parser).add_argument(
        "--processes",
        help=f"the most runs at once, for {_FORKED} "
        f"(default: one for each core, up to {_MOST_PROCESSES})",
        **whole,
    )


def run(arguments: argparse.Namespace) -> int:
    can_fork = sys.platform == "linux" and "tensorflow" not in sys.modules
    names = arguments.data or [DEMO]
    sources = [options.load(name, arguments) for name in names]

    from ..comparison import references, runs, shift
    from ..execution import Job
    from ..folder import Folder
    from ..hardware import Hardware, cores
    from .session import run_and_report, show_report

    hardware = Hardware.find(arguments.strategy)
    keys = ("network", "epochs", "batch_size", "learning_rate", "scaling", "metric")
    chosen = {key: getattr(arguments, key) for key in keys}
    jobs: list[Job] = []
    for name, source in zip(names, sources, strict=True):
        with users_input():
            settings = options.settings(
                source, arguments, precision=arguments.mixed_precision, **chosen
            )
        if not arguments.scaling:
            settings = runs.with_scaling(source, settings)
        methods, seeds = _methods_and_seeds(arguments, settings.fragments)
        trained = runs.jobs("fragments", source, [settings], runs.as_defined(methods), seeds)
        jobs += map(runs.grouped_by_method, trained)
        jobs += references.jobs(source, settings, seeds, _origin(name, arguments, settings))
        jobs.append(shift.job(source, settings))
        can_fork &= hardware.is_one_cpu and _is_small(source, settings)
    processes = (arguments.processes or min(cores(), _MOST_PROCESSES)) if can_fork else 1
    if processes < (arguments.processes or 1):
        terminal.note(f"One process does the runs: --processes is only for {_FORKED}.")
    show = _show_json if arguments.json else show_report
    status = run_and_report(jobs, Folder(arguments.out), hardware, show=show, processes=processes)
    if hardware.is_chief and not (arguments.data or arguments.json):
        terminal.say("Now try your own data: keras-shift compare FILE --target COLUMN --by COLUMN")
    return status


def _is_small(source: Source, settings: Settings) -> bool:
    """Whether a run keeps only one core busy, and each process can afford a copy of the rows."""
    x, is_dense = source.dataset.x, networks.hidden_widths(settings.network) is not None
    return is_dense and x.ndim == 2 and x.nbytes <= _SMALL_TABLE_BYTES


def _methods_and_seeds(arguments: argparse.Namespace, fragments: int) -> tuple[Sequence[str], int]:
    """Each fragment takes some time however small it is, and `merge` holds a model for each."""
    if not _MANY_FRAGMENTS < fragments <= MOST_FRAGMENTS:
        return arguments.methods or DEFAULT_METHODS, arguments.seeds or _SEEDS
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
    return {
        "data": name,
        "by": reading.pop("by", None),
        "reading": options.as_flags(reading),
        "format": options.as_flags(form),
        "network": options.as_flags(network),
        "training": options.as_flags(
            {
                "epochs": settings.epochs,
                "batch_size": arguments.batch_size,
                "learning_rate": arguments.learning_rate,
            }
        ),
    }


def _show_json(records: list[Record], page: Path) -> None:
    from ..comparison.outcomes import Comparison
    from ..comparison.summary import summary

    runs = [each for each in records if each.run.kind == "fragments" and each.status == "ok"]
    found = [summary(each) | {"report": str(page)} for each in Comparison.all_in(runs)]
    terminal.write(json.dumps(found, indent=2, allow_nan=False) + "\n", sys.stdout)


def _methods(text: str) -> list[str]:
    names = [name.strip().lower() for name in text.split(",")]
    if names == ["all"]:
        already_reported = {method.beside for method in METHODS.values()}
        return [name for name in METHODS if name not in already_reported]
    check_methods(names)
    return list(dict.fromkeys(names))
