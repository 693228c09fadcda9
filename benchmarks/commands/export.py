"""Write a model as a SavedModel that takes raw columns, and serves without this package."""

import argparse
from pathlib import Path

from .. import terminal
from ..errors import InputError
from ..handover import model_file
from ..report.blocks import Paragraph, Section, Table
from . import model_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_model(parser)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="the folder to write"
    )


def run(arguments: argparse.Namespace) -> int:
    model = model_file.opened_trained(arguments.model, model_file.set_up(arguments), arguments)

    from keras_shift.tabular.exporting import input_names

    try:
        model.export(arguments.out)
    except (FileExistsError, FileNotFoundError) as error:
        raise InputError(f"Cannot write {arguments.out}: {error.strerror or error}") from error
    coding = model.coding
    rows = [
        [name, "float32" if column.categories is None else "string", column.name]
        for name, column in zip(input_names(coding), coding.columns, strict=False)
    ]
    inputs = (
        Table(["input", "type", "column"], rows, "NaN or an empty string is a missing value.")
        if rows
        else Paragraph(f"It takes `inputs`: float32, each of shape {coding.shape}.")
    )
    terminal.show([Section(f"Wrote {arguments.out}", [inputs])], everything=True)
    return 0
