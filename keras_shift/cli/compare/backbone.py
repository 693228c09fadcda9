"""`compare --backbone`: the frozen backbone runs once, and the methods train a head on it."""

import argparse
from typing import Any

import keras_shift as ks

from .. import terminal
from ..datasets import Source
from ..errors import InputError, users_input
from ..text import counted


def check(arguments: argparse.Namespace) -> None:
    """Refuse flags that cannot go together, before any data is read."""
    if not arguments.backbone and (arguments.text or arguments.pixels):
        raise InputError("In compare, --text and --pixels go with --backbone. Give that too.")
    if arguments.backbone and (arguments.network or arguments.scaling):
        raise InputError(
            "A backbone gets a linear head and the inputs that it expects, so leave --network and "
            "--scaling out."
        )
    if arguments.backbone and arguments.split in ("rotated", "permuted"):
        raise InputError(f"--split {arguments.split} cannot go with --backbone. Choose another.")


def features_of(source: Source, arguments: argparse.Namespace) -> tuple[Source, dict[str, Any]]:
    """The dataset as a table of what `train`'s head would take, and the settings of that head."""
    rows = source.dataset
    with users_input():
        model = ks.TabularModel.start(rows, backbone=arguments.backbone, pixels=arguments.pixels)
        rows = model.labelled(rows)
    terminal.note(f"Running {model.backbone} on {counted(len(rows.x), 'row')} of {rows.name}…")
    table = ks.data.Dataset(
        f"{rows.name} through {model.backbone}",
        model.features(rows.x),
        rows.y,
        class_names=rows.class_names,
        groups=rows.groups,
        x_test=None if rows.x_test is None else model.features(rows.x_test),
        y_test=rows.y_test,
        group_names=rows.group_names,
        target=rows.target,
    )
    # Without scaling, a quantity would stay in its own units too.
    return Source.of(table), {"network": "linear", "scaling": "none" if rows.class_names else "all"}
