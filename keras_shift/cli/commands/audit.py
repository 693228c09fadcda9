"""`audit`: measure what a model's file tells of who was in its data."""

import argparse
import dataclasses

import keras_shift as ks

from .. import model_options, options, terminal
from ..datasets import Source
from ..errors import InputError, users_input
from ..handover import model_file
from ..report.blocks import Block, Paragraph, Section, Table


def run(arguments: argparse.Namespace) -> int:
    model = model_file.opened(arguments.model, model_file.set_up(arguments), arguments)
    if not model.contents().rows:
        raise InputError(f"{arguments.model} has not learned from any data, so it tells of none.")
    learned = model_options.load(arguments, coding=model.coding)
    others = Source.load(
        arguments.others, **options.reading(arguments), coding=model.coding
    ).dataset
    if model.lessons_in(others):
        raise InputError(
            f"The model learned from {others.name}. Give --others rows that it did not."
        )
    with users_input():
        audit = ks.diagnostics.audit(model, learned, others)
    if arguments.json:
        terminal.show_json(dataclasses.asdict(audit))
        return 0
    rows = [[name, f"{auc:.2f}"] for name, auc in audit.tests.items()]
    caption = "0.5 is a coin toss, and 1 is certainty. A better test may exist."
    blocks: list[Block] = [Paragraph(str(audit)), Table(["test", "AUC"], rows, caption)]
    terminal.show([Section(f"{arguments.model} on {learned.name}", blocks)], everything=True)
    return 0
