"""Make an untrained model that knows a file's columns, for sites that will train at once.

Send it to every site, `train` a copy there, and `merge` the results.
"""

import argparse

from .. import terminal
from ..handover import description, model_file
from . import model_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_out(parser)
    model_options.add_new_model(parser).add_argument(
        "--categories",
        type=_categories,
        action="append",
        default=[],
        metavar="COL=a,b",
        help="a column's values at other sites (repeatable)",
    )
    model_options.add_data(parser)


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


def _categories(text: str) -> tuple[str, list[str]]:
    column, _, values = text.partition("=")
    if not values:
        raise argparse.ArgumentTypeError(f"expected COL=a,b, received {text!r}")
    return column, model_options.names(values)
