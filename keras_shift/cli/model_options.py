"""The flags of the commands that make or use a model."""

import argparse
import csv
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import options
from .datasets import Source

if TYPE_CHECKING:
    from keras_shift.data import Dataset


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", type=Path, metavar="MODEL", help="a .keras file from train or merge"
    )


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=options.DATA_HELP)
    options.add_reading(parser)
    options.add_hardware(parser)


def add_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=_model_path, required=True, metavar="MODEL", help="the .keras file to write"
    )
    parser.add_argument(
        "--force",
        action="store_true",
        help="replace that file even if it has learned something that the new model lacks",
    )


def add_new_model(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("a new model")
    group.add_argument(
        "--classes",
        type=names,
        metavar="a,b",
        help="all classes, if this site lacks some; with --from, new ones",
    )
    group.add_argument(
        "--categories",
        type=_categories,
        action="append",
        default=[],
        metavar="COL=a,b",
        help="a column's values that are rare or absent here (repeatable)",
    )
    options.add_network(group)
    options.add_backbone(group)
    group.add_argument(
        "--rehearsal",
        choices=("moments", "rows", "none"),
        metavar="KIND",
        help="what the model keeps of each site: moments (the default), rows or none",
    )
    group.add_argument("--seed", type=options.at_least(0), metavar="N", help="(default: 0)")


def load(arguments: argparse.Namespace, **more: Any) -> "Dataset":
    """Read DATA as the flags say."""
    if getattr(arguments, "classes", None):
        more["task"] = arguments.task or "classification"
    return Source.load(arguments.data, **options.reading(arguments) | more).dataset


def names(text: str) -> list[str]:
    """Names between commas. One that holds a comma needs double quotes."""
    found = [name.strip() for name in next(csv.reader([text], skipinitialspace=True), [])]
    if not found or not all(found):
        raise argparse.ArgumentTypeError(f"expected names between commas, received {text!r}")
    return found


def _categories(text: str) -> tuple[str, list[str]]:
    column, _, values = text.partition("=")
    if not values:
        raise argparse.ArgumentTypeError(f"expected COL=a,b, received {text!r}")
    return column, names(values)


def _model_path(text: str) -> Path:
    if Path(text).suffix != ".keras":
        raise argparse.ArgumentTypeError(f"a model's name must end in .keras, received {text!r}")
    return Path(text)
