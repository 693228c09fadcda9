"""`report`: rebuild a report from the records of one or more folders."""

import argparse

from ..errors import InputError, users_input
from ..folder import RECORDS, Folder
from ..kinds import reporters
from ..report import build
from ..session import show_report


def run(arguments: argparse.Namespace) -> int:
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
    show_report(build.write(merged, reporters), merged.path / build.PAGE)
    return 0
