"""`compare --backbone`: a frozen backbone runs once, and the methods train a head on it."""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np

import keras_shift as ks

from .. import terminal
from ..datasets import Source
from ..errors import InputError, users_input
from ..records import digest
from ..text import counted

_FINE_TUNING_EPOCHS = 3  # as in `train`


def check(arguments: argparse.Namespace) -> None:
    """Refuse flags that cannot go together, before any data is read."""
    if not arguments.backbone and (arguments.text or arguments.pixels or arguments.fine_tune):
        raise InputError(
            "In compare, --text, --pixels and --fine-tune go with --backbone. Give that too."
        )
    if arguments.backbone and (arguments.network or arguments.scaling):
        raise InputError(
            "A backbone gets a linear head and the inputs that it expects, so leave --network and "
            "--scaling out."
        )
    if arguments.backbone and arguments.split in ("rotated", "permuted"):
        raise InputError(f"--split {arguments.split} cannot go with --backbone. Choose another.")


def features_of(source: Source, arguments: argparse.Namespace) -> tuple[Source, dict[str, Any]]:
    """The dataset as a table of what `train`'s head would take, and the settings of that head."""
    model, rows = _started(source, arguments)
    terminal.note(f"Running {model.backbone} on {counted(len(rows.x), 'row')} of {rows.name}…")
    # Without scaling, a quantity would stay in its own units too.
    settings = {"network": "linear", "scaling": "none" if rows.class_names else "all"}
    return _through(model.features, model, rows), settings


def whole(source: Source, arguments: argparse.Namespace) -> tuple[Source, dict[str, Any]]:
    """The same for `--fine-tune`. Its network is kept beside the records, so that runs resume."""
    model, rows = _started(source, arguments)
    if not rows.class_names:
        raise InputError("In compare, --fine-tune is for classes.")
    name = digest([source.checksum, arguments.backbone, arguments.pixels])
    path = arguments.out / f"start-{name}.keras"
    with users_input():
        model = model.for_fine_tuning()
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            model.save(path)
    rate = arguments.learning_rate or float(f"{float(model.optimizer.learning_rate):.3g}")
    settings = {"epochs": arguments.epochs or _FINE_TUNING_EPOCHS, "learning_rate": rate}
    return _through(model.coding.scale, model, rows), settings | {
        "network": str(path),
        "scaling": "none",
    }


def _started(
    source: Source, arguments: argparse.Namespace
) -> tuple["ks.TabularModel", "ks.data.Dataset"]:
    with users_input():
        rows = source.dataset
        model = ks.TabularModel.start(rows, backbone=arguments.backbone, pixels=arguments.pixels)
        return model, model.labelled(rows)


def _through(
    function: Callable[[np.ndarray], np.ndarray], model: "ks.TabularModel", rows: "ks.data.Dataset"
) -> Source:
    dataset = ks.data.Dataset(
        f"{rows.name} through {model.backbone}",
        function(rows.x),
        rows.y,
        class_names=rows.class_names,
        groups=rows.groups,
        x_test=None if rows.x_test is None else function(rows.x_test),
        y_test=rows.y_test,
        group_names=rows.group_names,
        target=rows.target,
    )
    return Source.of(dataset)
