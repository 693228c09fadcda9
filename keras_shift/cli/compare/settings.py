"""What the methods of one comparison share, and the defaults that suit a dataset."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

from ..datasets import Source
from . import network_names

Split = Literal["shifted", "random", "order", "column", "rotated", "permuted", "folds"]
SPLITS = tuple(split for split in get_args(Split) if split != "folds")  # those of `ks.data`
Scaling = Literal["first", "all", "none"]
MOST_FRAGMENTS = 500  # a record holds a matrix of fragments × fragments
RATE = 1e-3  # Adam's own

_SMALL_TABLE = 2000  # rows
_TRAINING_ROWS_SEEN = 100_000  # over all epochs: enough for a small dense network to settle
_PICTURES_SEEN = 15_000  # the same for a small convolutional network
_VALIDATION_ROWS = 100  # a small table gives up to 16% of its rows to come near this


class Recipe(NamedTuple):
    """The part of `Settings` that a learner needs."""

    network: str
    batch_normalization: bool
    epochs: int | None
    batch_size: int
    learning_rate: float | None
    precision: str
    network_checksum: str | None = None
    as_train: bool = False
    scaling: Scaling = "first"
    epsilon: float | None = None
    delta: float | None = None


@dataclass(frozen=True)
class Settings:
    """One comparison's settings. They are stored with each run, and are part of its identity.

    Attributes:
        split: One of `SPLITS`, or `"folds"`: the training parts of a k-fold split, which overlap.
        fragments: Their number.
        rows: The size of a random subset of the dataset, or `None` for all of it.
        test_rows: The same for the dataset's own test set.
        corruption: The severity of generated corruptions, dealt out among the images; 0 for none.
        validation_share: The share of each fragment that is held out for validation.
        test_share: The same for testing; 0 where the dataset has its own test set.
        network: What `networks.build` takes.
        batch_normalization: Whether it has these layers. The larger image networks always do.
        epochs: Passes over each fragment, or `None` for as many as `train` finds best.
        batch_size: The global batch size.
        learning_rate: Adam's, or `None` where `train` would be given none.
        precision: A Keras dtype policy.
        network_checksum: A digest of the user's own network.
        metric: A key of `METRICS`, or `None` for accuracy or R².
        scaling: Whose training rows set the scales: the first fragment's, or all.
        as_train: Whether the coding, the network and the training are those of `train`. If not,
            they are the papers': plain dense layers, and one optimizer through all fragments.
        epsilon, delta: The guarantee of the private methods.
    """

    split: str
    fragments: int
    rows: int | None
    test_rows: int | None
    corruption: int
    validation_share: float
    test_share: float
    network: str
    batch_normalization: bool
    epochs: int | None
    batch_size: int
    learning_rate: float | None
    precision: str
    network_checksum: str | None = None
    metric: str | None = None
    scaling: Scaling = "first"
    as_train: bool = False
    epsilon: float | None = None
    delta: float | None = None

    @classmethod
    def suiting(cls, source: Source, needs_epochs: bool = False, **chosen: Any) -> "Settings":
        """Take the settings in `chosen` that are not `None`, and pick the others for the data.

        With `needs_epochs`, their number is fixed beforehand, even where `train` would search.
        """
        dataset = source.dataset
        chosen = {name: value for name, value in chosen.items() if value is not None}
        rows = min(chosen.pop("rows", math.inf), len(dataset.x))
        as_train = chosen.get("as_train", False)
        epochs: int | None
        if dataset.is_image:
            network = "lenet" if min(dataset.x.shape[1:3]) >= 16 else "100-100"
            epochs = _epochs(rows, _PICTURES_SEEN, fewest=5)
        elif source.embedded:
            network, epochs = "4", 100  # the C³ paper's network for these sets
        else:
            network = "32" if rows < _SMALL_TABLE and not as_train else "100-100"
            is_searched = as_train and dataset.x.ndim == 2 and not needs_epochs
            epochs = None if is_searched else _epochs(rows, _TRAINING_ROWS_SEEN, fewest=3)
        groups = 0 if dataset.groups is None else len(set(dataset.groups.tolist()))
        split = chosen.get("split", "column" if groups else "shifted")
        if groups and split == "column":
            chosen.pop("fragments", None)
        defaults = {
            "split": split,
            "fragments": groups if groups and split == "column" else 5,
            "rows": rows if rows < len(dataset.x) else None,
            "test_rows": None,
            "corruption": 0,
            "batch_normalization": False,
            "validation_share": round(min(max(_VALIDATION_ROWS / rows, 0.06), 0.16), 2),
            "test_share": 0.24 if dataset.x_test is None or dataset.y_test is None else 0,
            "network": network,
            "epochs": epochs,
            "batch_size": 64 if dataset.is_image else 32,
            "learning_rate": None if as_train else RATE,
            "precision": "float32",
            "network_checksum": network_names.checksum(chosen.get("network", network)),
        }
        if as_train and dataset.x.ndim == 2 and network_names.is_users(chosen.get("network", "")):
            defaults["scaling"] = "all"  # it is built once, so it cannot gain inputs
        if chosen.get("metric") == ("accuracy" if dataset.class_names else "r2"):
            del chosen["metric"]
        return cls(**defaults | chosen)

    def stored(self) -> dict[str, Any]:
        """What a run holds. Defaults are left out, so that a new setting changes no old run."""
        return {
            each.name: getattr(self, each.name)
            for each in dataclasses.fields(self)
            if getattr(self, each.name) != each.default
        }

    def is_dense_on(self, source: Source) -> bool:
        """Whether this is one of our dense networks, and `source` a table."""
        return source.dataset.x.ndim == 2 and network_names.hidden_widths(self.network) is not None

    @property
    def recipe(self) -> Recipe:
        return Recipe(*(getattr(self, name) for name in Recipe._fields))


def _epochs(rows: int, seen: int, fewest: int) -> int:
    """How many it takes to see so many rows, if 70% of `rows` are for training. At most 50."""
    return min(max(round(seen / (0.7 * rows)), fewest), 50)
