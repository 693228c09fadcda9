"""`init`: write an untrained model that knows a file's columns."""

import argparse

from .. import model_options, terminal
from ..handover import description, model_file


def run(arguments: argparse.Namespace) -> int:
    model_file.check_destination(arguments.out)
    hardware = model_file.set_up(arguments)
    dataset = model_options.load(arguments)
    model = model_file.started(dataset, hardware, arguments, categories=dict(arguments.categories))
    model_file.save(model, arguments.out, hardware)
    summary = description.summary(model)
    terminal.say(f"Wrote {arguments.out}. {description.purpose(summary)}")
    for paragraph in description.revelations(summary):
        terminal.say(paragraph.text)
    return 0
