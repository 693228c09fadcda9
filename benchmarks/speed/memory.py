"""Measuring peak memory, on Linux and macOS."""

import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any


def peak_megabytes(*, of_children: bool = False) -> float:
    """This process's highest resident memory so far, or that of its finished children."""
    import resource  # here, so that the measures which do not need it also run on Windows

    unit = 1 if sys.platform == "darwin" else 1024
    who = resource.RUSAGE_CHILDREN if of_children else resource.RUSAGE_SELF
    return resource.getrusage(who).ru_maxrss * unit / 1e6


def apart(function: Callable[..., Any], *arguments: object) -> Any:
    """Call `function` in a new process, which has a peak of its own."""
    # A spawned process would inherit its parent's peak. The fork server's is small.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()
