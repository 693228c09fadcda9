"""The ways to use a clean sample. A seed gives them all the same rows, noise and start."""

from dataclasses import dataclass, field
from typing import Any

from keras_shift.cli.compare import methods as of_fragments

CONTROL = "unweighted"


@dataclass(frozen=True)
class Method:
    """`options` are the arguments of `training.train`, and part of a run's identity."""

    summary: str
    colour: str
    options: dict[str, Any] = field(default_factory=dict)


METHODS = {
    CONTROL: Method("all rows alike: the control", "#000000"),
    # One pass an epoch would leave it with a few steps, and so far from what the sample can give.
    "clean": Method("the clean sample alone, up to ten passes an epoch", "#8c564b", {"passes": 10}),
    "kmm": Method(
        "fixed weights that match the clean sample's pixels, class by class",
        of_fragments.METHODS["kmm"].colour,
        {"estimator": "KMM"},
    ),
    "diw": Method(
        "weights that match its losses at each step",
        of_fragments.METHODS["diw"].colour,
        {"transform": "loss"},
    ),
    "diw-hidden": Method(
        "weights that match its hidden features at each step, class by class",
        "#1b9e9e",
        {"transform": "hidden"},
    ),
}
