"""`run`: a suite of experiments. The suites, and the code that plans them, are in `benchmarks`."""

import argparse

from .. import evidence


def run(arguments: argparse.Namespace) -> int:
    return evidence.module("run").run(arguments)
