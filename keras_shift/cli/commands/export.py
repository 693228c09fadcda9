"""`export`: write a model as a SavedModel."""

import argparse

import numpy as np

import keras_shift as ks

from .. import terminal
from ..errors import InputError
from ..handover import model_file
from ..report.blocks import Paragraph, Section, Table

_WHAT_TO_SEND = (
    "Send a string as a file would have it. Send a number bare: 75% as 0.75, $1,200 as 1200, 1,5 "
    "as 1.5, (3) as -3, TRUE or yes as 1. For no value, send NaN or an empty string."
)
_PIXELS = " A picture goes upright and already resized, from 0 for black to 1 for white."


def run(arguments: argparse.Namespace) -> int:
    model = model_file.opened_trained(arguments.model, model_file.set_up(arguments), arguments)
    try:
        model.export(arguments.out)
    except (FileExistsError, FileNotFoundError) as error:
        raise InputError(f"Cannot write {arguments.out}: {error.strerror or error}") from error
    coding = model.coding
    typical = _typical_values(coding)
    rows = [
        [name, "float32" if c.kind == "numeric" else "string", c.name, typical.get(c.name, "")]
        for name, c in zip(ks.tabular.input_names(coding), coding.columns, strict=False)
    ]
    is_picture = len(coding.shape) == 3
    inputs = (
        Table(["input", "type", "column", "typical"], rows, _WHAT_TO_SEND)
        if rows
        else Paragraph(
            f"It takes `inputs`: float32, each of shape {coding.shape}.{_PIXELS * is_picture}"
        )
    )
    terminal.show([Section(f"Wrote {arguments.out}", [inputs])], everything=True)
    return 0


def _typical_values(coding: ks.data.Coding) -> dict[str, str]:
    """The middle of each numeric column's scale, which shows the unit that it is in."""
    middle, is_logged = coding.scaler.mean_.copy(), coding.scaler.log_
    middle[is_logged] = np.sign(middle[is_logged]) * np.expm1(np.abs(middle[is_logged]))
    return {n: f"{middle[at]:.4g}" for n, at in coding.numeric.items() if n not in coding.unknown}
