"""The commands that train a model as a method of the comparison did.

They are made from a run's `origin`, whose values but the first two are words of a command line:

- `data`, `by`: what was compared, and the column that made its groups, if any.
- `reading`: how to read it. `format`: the part of that which a model does not remember.
- `network`, `training`: what to train, and how.
"""

import shlex
from collections.abc import Iterator

from ..report.blocks import Code, Paragraph
from .methods import METHODS
from .outcomes import Comparison

_START = "start.keras"


def instructions(comparison: Comparison, name: str, model: str) -> Iterator[Paragraph | Code]:
    """A sentence on how to train the method, and its commands if `train` can do it."""
    origin, method = comparison.constant.get("origin"), METHODS.get(name)
    settings = comparison.run.settings
    if not (origin and method):
        return
    if method.flags is None:
        yield Paragraph(f"keras-shift train does not offer {name}: it takes the Python library.")
        return
    if settings.get("scaling") == "none" and "--backbone" not in origin["network"]:
        yield Paragraph(f"keras-shift train scales every input, so train {name} in Python.")
        return

    # Without the split by column, the groups' column is neither a fragment's name nor a feature.
    has_groups = settings["split"] == "column"
    by = ["--by" if has_groups else "--drop", origin["by"]] if origin["by"] else []
    new = [*by, *origin["reading"], *origin["network"]]
    training, form = [*origin["training"], *method.flags], origin.get("format", [])
    if not method.in_turn:
        text = f"To train {name}, repeat the second line at each site, with its file as SITE:"
        lines = [
            ["init", origin["data"], *new, "--out", _START],
            ["train", "SITE", "--from", _START, *form, *training, "--out", "site-1.keras"],
            ["merge", "site-1.keras", "site-2.keras", "--out", model],
        ]
    elif has_groups:
        text = f"To train {name} (a site that keeps its own file goes on with --from {model}):"
        lines = [["train", origin["data"], *new, *training, "--out", model]]
    else:
        text = f"To train {name}, with each fragment's file in turn as FIRST and NEXT:"
        lines = [
            ["train", "FIRST", *new, *training, "--out", model],
            ["train", "NEXT", "--from", model, *form, *origin["training"], "--out", model],
        ]
    yield Paragraph(text)
    yield Code([shlex.join(["keras-shift", *words]) for words in lines])
