"""Rebuild the report from a folder's records, or merge several folders into one report.

It writes report.html, report.md, results.csv, tables.tex and figures/.
"""

import argparse
from pathlib import Path

from .. import terminal
from ..errors import InputError, users_input


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="a results folder")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="the folder that gets all the records and the report (default: the first)",
    )


def run(arguments: argparse.Namespace) -> int:
    from ..folder import RECORDS, Folder
    from ..papers.kinds import reporters
    from ..report import build

    found = []
    for path in arguments.folders:
        path = path.parent if path.name == RECORDS else path
        with users_input():
            found.append((path, Folder(path).records()))
        if not found[-1][1]:
            raise InputError(
                f"There are no records in {path / RECORDS}. "
                "Give the folder that `keras-shift compare --out DIR` wrote."
            )
    merged = Folder(arguments.out or found[0][0])
    merged.create()
    for path, records in found:
        if path != merged.path:
            merged.append(records)
    terminal.show_report(build.sections(build.write(merged, reporters()), reporters()))
    terminal.say(f"Report: {merged.path / build.PAGE}")
    return 0
