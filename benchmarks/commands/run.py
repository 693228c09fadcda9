"""Run a suite of experiments: one of the papers', or a file of your own.

Each finished run is added to DIR/records.jsonl, so the same command resumes after a stop.
A dataset that is missing is reported as not run, unless --download can fetch it.
"""

import argparse
import os
import re
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from .. import startup, terminal
from ..errors import InputError
from ..papers import suites
from ..report.blocks import Block, Paragraph, Section, Table
from ..text import counted
from . import options

if TYPE_CHECKING:
    from ..folder import Folder
    from ..papers.plan import Plan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "suites:\n" + "\n".join(f"  {n:18}{d}" for n, d in suites.built_in().items())
    parser.add_argument("suite", metavar="SUITE", help="a name from the list below, or a TOML file")
    parser.add_argument(
        "--scale",
        choices=suites.SCALES,
        default="cpu",
        help="smoke: seconds, on made-up images; cpu (the default): subsets and small networks; "
        "paper: full size, for GPUs; rehearsal: a few steps of paper, on made-up images",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="list the runs and the missing data, and stop"
    )
    parser.add_argument(
        "--download",
        action="store_true",
        help="fetch the missing image datasets that tensorflow-datasets offers, into --data-dir",
    )
    group = parser.add_argument_group("folders")
    for flag, text in {
        "--out": "the results (default: keras-shift-results/SUITE-SCALE)",
        "--data-dir": "the datasets (default: $KERAS_SHIFT_DATA or ~/.keras/datasets)",
        "--cache-dir": "trained models that suites share (default: ~/.cache/keras-shift)",
    }.items():
        group.add_argument(flag, type=Path, metavar="DIR", help=text)
    group = parser.add_argument_group("running a part of it")
    group.add_argument(
        "--shard", type=_shard, default=(1, 1), metavar="I/N", help="the I-th of N parts, from 1"
    )
    for noun in ("datasets", "methods"):
        group.add_argument(f"--{noun}", type=_names, metavar="a,b", help=f"only these {noun}")
    group.add_argument(
        "--seeds", type=options.at_least(1), metavar="N", help="repeats (default: the suite's)"
    )
    options.add_hardware(parser)


def run(arguments: argparse.Namespace) -> int:
    suite = suites.read(arguments.suite, arguments.scale)
    data_dir = arguments.data_dir
    if data_dir and not data_dir.is_dir() and (data_dir.exists() or not arguments.download):
        raise InputError(f"--data-dir: there is no folder {data_dir}.")
    startup.import_library()

    from ..folder import Folder
    from ..hardware import Hardware
    from ..papers.cache import ModelCache
    from ..papers.context import Context
    from ..papers.plan import Selection, plan
    from .session import run_and_report

    hardware = None if arguments.dry_run else Hardware.find(arguments.strategy)
    folder = Folder(arguments.out or options.RESULTS / f"{suite.name}-{arguments.scale}")
    made_up = arguments.scale in ("smoke", "rehearsal")
    cache = arguments.cache_dir or (folder.path / "models" if made_up else _shared_cache())
    precision = arguments.mixed_precision or "float32"
    download = arguments.download and not arguments.dry_run
    context = Context(data_dir, suite.folder, ModelCache(cache), made_up, precision, download)
    selection = Selection(arguments.datasets, arguments.methods, arguments.seeds, arguments.shard)
    planned = plan(suite, context, selection)
    if hardware is None:
        title = f"{suite.name} at scale {arguments.scale}"
        terminal.show([Section(title, _listing(planned, folder))], everything=True)
        return 0
    if planned.missing and hardware.is_chief:
        names = dict.fromkeys(record.run.dataset for record in planned.missing)
        hint = "" if download else " --download fetches those that tensorflow-datasets offers."
        terminal.warn(f"not run, for lack of data: {', '.join(names)}.{hint}")
    return run_and_report(planned.jobs, folder, hardware, not_run=planned.missing)


def _listing(planned: "Plan", folder: "Folder") -> list[Block]:
    from ..report import build

    done = defaultdict(list)
    for job in planned.jobs:
        done[job.run.dataset, job.run.kind, job.run.method].append(folder.holds(job.run))
    rows = [[*key, f"{len(held):,}", f"{sum(held):,}"] for key, held in done.items()]
    finished = sum(map(sum, done.values()))
    return [
        *([Table(["dataset", "kind", "method", "runs", "finished"], rows)] if rows else []),
        *(block for section in build.left_out(planned.missing, {}) for block in section.blocks),
        Paragraph(f"{counted(len(planned.jobs), 'run')}; {folder.path} holds {finished:,}.", True),
    ]


def _shared_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "keras-shift")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]+)/([0-9]+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(
            f"expected I/N with I from 1 to N, such as 1/4; received {text!r}"
        )
    return int(match[1]), int(match[2])
