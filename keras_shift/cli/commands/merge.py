"""`merge`: join the models of several sites."""

import argparse
import contextlib
import sys

import keras_shift as ks

from .. import terminal
from ..errors import InputError, users_input
from ..handover import description, destination, model_file
from ..hardware import Hardware
from ..text import listed


def run(arguments: argparse.Namespace) -> int:
    hardware = model_file.set_up(arguments)
    with destination.claimed(arguments, hardware) as out:
        merged = _merged(arguments, hardware, out)
        out.save(merged)
    terminal.show([description.of_written(merged, arguments.out)], everything=True)
    return 0


def _merged(
    arguments: argparse.Namespace, hardware: Hardware, out: destination.ModelOut
) -> ks.TabularModel:
    models = [model_file.opened(path, hardware, arguments) for path in arguments.models]
    base = arguments.base and model_file.opened(arguments.base, hardware, arguments)
    for path, model in zip(arguments.models, models, strict=True):
        if not model.contents().rows:
            raise InputError(f"{path} has not learned from any data. Leave it out.")
    out.check(dict(zip(arguments.models, models, strict=True)))
    # The library's messages know a model by its number.
    numbered = [f"Model {number} ({path})" for number, path in enumerate(arguments.models, 1)]
    terminal.note(f"Merging {listed(numbered)}…")
    with users_input(), contextlib.redirect_stdout(sys.stderr):
        return ks.merge(models, base=base, verbose=int(sys.stderr.isatty()))
