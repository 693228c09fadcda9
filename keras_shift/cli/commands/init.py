"""`init`: write an untrained model that knows a file's columns."""

import argparse

from .. import model_options, terminal
from ..handover import description, destination, model_file


def run(arguments: argparse.Namespace) -> int:
    hardware = model_file.set_up(arguments)
    with destination.claimed(arguments, hardware) as out:
        out.check({})
        model = model_file.started(model_options.load(arguments), hardware, arguments)
        out.save(model)
    summary = description.summary(model)
    terminal.say(f"Wrote {arguments.out}. {description.purpose(summary)}")
    for paragraph in description.revelations(summary):
        terminal.say(paragraph.text)
    return 0
