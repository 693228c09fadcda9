"""How a network is trained: the keys of a suite file that decide its weights."""

import dataclasses
from dataclasses import dataclass
from typing import Literal, Self

from ..entry import require_positive


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What training on images and on recordings share.

    Attributes:
        width: Multiplies the network's filters.
        epochs: The most passes over the training data.
        batch_size: The global batch size.
        learning_rate: Adam's highest.
        weight_decay: Decoupled, as in AdamW.
        schedule: `"cycle"` warms up for a fifth of the steps, falls along a cosine to 0, and keeps
            the last weights. The paper's two keep the epoch that validates best: `"step"` divides
            the rate by 10 after 70% of the epochs, and `"plateau"` does so after 10 epochs without
            a gain, and stops after 25.
    """

    width: float = 1.0
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.0
    schedule: Literal["cycle", "step", "plateau"] = "cycle"

    def __post_init__(self) -> None:
        require_positive(self, "width", "epochs", "batch_size", "learning_rate")

    @classmethod
    def of(cls, entry: object) -> Self:
        """The recipe alone, out of an experiment that has other keys too."""
        return cls(**{field.name: getattr(entry, field.name) for field in dataclasses.fields(cls)})


@dataclass(frozen=True, kw_only=True)
class ImageRecipe(Recipe):
    """Training on images.

    Attributes:
        rows: Train on only so many images.
        validation_rows: So many images at the end of the training set validate instead.
        mirror: Flip half of the training images from left to right.
        shift: Move each training image by up to so many pixels.
    """

    rows: int | None = None
    validation_rows: int = 1000
    mirror: bool = True
    shift: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "rows", "validation_rows")


@dataclass(frozen=True, kw_only=True)
class SensorRecipe(Recipe):
    """Training on recordings. The default shares give the paper's numbers of subjects.

    Attributes:
        validation_share: Of the subjects.
        test_share: Likewise.
        length: Steps in a window.
        stride: Steps between the starts of training windows.
    """

    validation_share: float = 0.15
    test_share: float = 0.18
    length: int = 200
    stride: int = 25

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "validation_share", "test_share", "length", "stride")
        if self.validation_share + self.test_share >= 1:
            raise ValueError("validation_share and test_share must add up to less than 1.")
