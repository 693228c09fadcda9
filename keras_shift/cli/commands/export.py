"""`export`: write a model as a SavedModel."""

import argparse

import keras_shift as ks

from .. import terminal
from ..errors import InputError
from ..handover import model_file
from ..report.blocks import Paragraph, Section, Table


def run(arguments: argparse.Namespace) -> int:
    model = model_file.opened_trained(arguments.model, model_file.set_up(arguments), arguments)
    try:
        model.export(arguments.out)
    except (FileExistsError, FileNotFoundError) as error:
        raise InputError(f"Cannot write {arguments.out}: {error.strerror or error}") from error
    coding = model.coding
    rows = [
        [name, "float32" if column.kind == "numeric" else "string", column.name]
        for name, column in zip(ks.tabular.input_names(coding), coding.columns, strict=False)
    ]
    inputs = (
        Table(["input", "type", "column"], rows, "NaN or an empty string is a missing value.")
        if rows
        else Paragraph(f"It takes `inputs`: float32, each of shape {coding.shape}.")
    )
    terminal.show([Section(f"Wrote {arguments.out}", [inputs])], everything=True)
    return 0
