"""The keys of an experiment on fragments, and the runs that they stand for."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from keras_shift.cli.compare import runs
from keras_shift.cli.compare.methods import DEFAULT_METHODS, check_methods
from keras_shift.cli.compare.network_names import network_named
from keras_shift.cli.compare.settings import MOST_FRAGMENTS, Settings, Split
from keras_shift.cli.execution import Job

from .. import entry
from ..context import Context


@dataclass(frozen=True, kw_only=True)
class Entry(entry.Entry):
    """Every dataset × split × number of fragments × method × seed.

    `load` holds arguments of `ks.data.load`, for files. The keys after it are those of `Settings`,
    and what is left out is chosen for the data as `compare` does.
    """

    methods: tuple[str, ...] = DEFAULT_METHODS
    splits: tuple[Split, ...] | None = None
    fragments: tuple[int, ...] | None = None
    load: dict = field(default_factory=dict)
    rows: int | None = None
    test_rows: int | None = None
    corruption: Literal[0, 1, 2, 3, 4, 5] = 0
    network: str | None = None
    batch_normalization: bool = False
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    as_train: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        entry.require_positive(self, "fragments", "rows", "test_rows", "epochs", "batch_size")
        entry.require_positive(self, "learning_rate")
        if max(self.fragments or [0]) > MOST_FRAGMENTS:
            raise ValueError(f"fragments must be at most {MOST_FRAGMENTS}.")
        check_methods(self.methods)
        if self.network is not None:
            network_named(self.network)


def jobs(
    entry: Entry, dataset: str, context: Context, variants: list[runs.Variant] | None = None
) -> Iterator[Job]:
    source = context.dataset(dataset, **entry.load)
    names = ("rows", "test_rows", "corruption", "batch_normalization", "epochs", "batch_size")
    shared = {name: getattr(entry, name) for name in (*names, "learning_rate", "as_train")}
    shared |= {"network": entry.network and network_named(entry.network)}
    settings = [
        Settings.suiting(
            source, split=split, fragments=count, precision=context.precision, **shared
        )
        for split, count in itertools.product(entry.splits or [None], entry.fragments or [None])
    ]
    variants = variants or runs.as_defined(entry.methods)
    return runs.jobs(entry.kind, source, settings, variants, entry.seeds)
