"""The paper's six ways to normalize, which are the methods of its experiments."""

from typing import Literal, NamedTuple

Name = Literal[
    "batch",
    "batch_mean_square",
    "instance",
    "instance_mean_square",
    "adaptive",
    "adaptive_mean_square",
]


class Variant(NamedTuple):
    """How a variant is shown, and the variant whose training it shares."""

    label: str
    colour: str
    trained_as: str


# The keys are `ks.networks.NORMALIZATIONS`, in the order of the paper's columns. Fixed and adaptive
# batch statistics differ only at inference.
VARIANTS: dict[Name, Variant] = {
    "batch": Variant("fixed", "#333333", "batch"),
    "batch_mean_square": Variant("fixed ν²", "#999999", "batch_mean_square"),
    "instance": Variant("instance", "#d55e00", "instance"),
    "instance_mean_square": Variant("instance ν²", "#e69f00", "instance_mean_square"),
    "adaptive": Variant("adaptive batch", "#0072b2", "batch"),
    "adaptive_mean_square": Variant("adaptive batch ν²", "#56b4e9", "batch_mean_square"),
}

CONTROL: Name = "batch"
ADAPTIVE_BATCH: tuple[Name, ...] = ("adaptive", "adaptive_mean_square")
