"""Train through fragments with several methods, and say whether any beat the control.

Each finished run is added to DIR/records.jsonl, so the same command resumes after a stop.
DIR/report.html and DIR/results.csv are then rebuilt from all of the folder's records.
"""

import argparse
from pathlib import Path
from typing import Any

from ..comparison import networks
from ..comparison.methods import DEFAULT_METHODS, METHODS, check_methods
from . import options

DEMO = ("ionosphere", "pima", "wdbc")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "methods:\n" + "\n".join(f"  {n:12}{m.summary}" for n, m in METHODS.items())
    parser.add_argument(
        "data", nargs="*", metavar="DATA", help=f"{options.DATA_HELP} (default: {' '.join(DEMO)})"
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=options.RESULTS,
        metavar="DIR",
        help="the results folder (default: %(default)s)",
    )
    options.add_reading(parser)
    options.add_cutting(parser)
    group = parser.add_argument_group("training")
    group.add_argument(
        "--methods",
        type=_methods,
        default=DEFAULT_METHODS,
        metavar="a,b",
        help=f"names from the list below, or all (default: {','.join(DEFAULT_METHODS)})",
    )
    whole: dict[str, Any] = {"type": options.at_least(1), "metavar": "N"}
    group.add_argument("--seeds", default=5, help="repeats of each method (default: 5)", **whole)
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
    options.add_hardware(parser)


def run(arguments: argparse.Namespace) -> int:
    sources = [options.load(name, arguments) for name in arguments.data or DEMO]

    from ..comparison import runs, shift
    from ..execution import Job
    from ..folder import Folder
    from ..hardware import Hardware
    from .session import run_and_report

    hardware = Hardware.find(arguments.strategy)
    variants = runs.as_defined(arguments.methods)
    jobs: list[Job] = []
    for source in sources:
        settings = options.settings(
            source,
            arguments,
            network=arguments.network,
            epochs=arguments.epochs,
            batch_size=arguments.batch_size,
            learning_rate=arguments.learning_rate,
            precision=arguments.mixed_precision,
        )
        jobs += runs.jobs("fragments", source, [settings], variants, arguments.seeds)
        jobs.append(shift.job(source, settings))
    return run_and_report(jobs, Folder(arguments.out), hardware)


def _methods(text: str) -> list[str]:
    names = [name.strip().lower() for name in text.split(",")]
    if names == ["all"]:
        already_reported = {method.beside for method in METHODS.values()}
        return [name for name in METHODS if name not in already_reported]
    try:
        check_methods(names)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    return list(dict.fromkeys(names))
