"""DIW on Fashion-MNIST with 40% wrong labels, against the authors' accuracy at epoch 50.

    python -m benchmarks.targets.diw --data-dir DIR

These are the full-size runs of the `label-noise` suite at `cpu` scale: `diw`, `unweighted` and
`clean`. Runs that --out already holds are not repeated. The exit status is 1 for a miss.
"""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .. import startup
from ..commands.session import run_and_report
from ..folder import Folder
from ..hardware import Hardware
from ..papers import suites
from ..papers.cache import ModelCache
from ..papers.context import Context, MissingDataError
from ..papers.label_noise import kind
from ..papers.label_noise.sections import published
from ..records import Record

EPOCH = 50
TOLERANCE = 1.0  # points


def verdict(records: Sequence[Record]) -> tuple[bool, str]:
    """Whether DIW's mean accuracy is at most `TOLERANCE` below the authors', and a line on it."""
    runs = [record for record in records if record.run.method == "diw"]
    ours = 100 * float(np.mean([record.result.details["curve"][-1] for record in runs]))
    theirs = published(runs[0])[EPOCH]
    is_met = ours >= theirs - TOLERANCE
    return is_met, (
        f"DIW has {ours:.1f}% at epoch {EPOCH}, and the authors {theirs:.1f}%. "
        f"The target, within {TOLERANCE:g} point, is {'met' if is_met else 'missed'}."
    )


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-dir", type=Path, help="the folder that holds Fashion-MNIST")
    parser.add_argument("--out", type=Path, default=Path("keras-shift-results/label-noise-cpu"))
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args(argv)
    startup.import_library()

    suite, folder = suites.read("label-noise", "cpu"), Folder(arguments.out)
    entry = dataclasses.replace(suite.entries[0], seeds=arguments.seeds)
    assert isinstance(entry, kind.Entry)
    context = Context(arguments.data_dir, suite.folder, ModelCache(folder.path / "models"))
    try:
        jobs = list(kind.jobs(entry, "fashion_mnist", context))
    except MissingDataError as error:
        parser.error(f"fashion_mnist: {error}")
    if status := run_and_report(jobs, folder, Hardware.find("single")):
        return status
    asked = {job.run.id for job in jobs}
    is_met, line = verdict([record for record in folder.records() if record.run.id in asked])
    print(line)
    return 0 if is_met else 1


if __name__ == "__main__":
    raise SystemExit(main())
