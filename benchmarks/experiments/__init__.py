"""The kinds of experiment.

A kind is a module that makes `Job`s, and tells the report what their records mean. To add one,
write the module and name it in `KINDS`. It imports the library only inside its jobs, so that a
report can be built without TensorFlow.
"""

import importlib
from collections.abc import Sequence
from typing import Any, Protocol, cast

from ..records import Record
from ..report.blocks import Section

# A record's kind → its module in this package, in the order of the report.
KINDS = {
    "fragments": "fragments.kind",
    "shift": "shift",
}


class Kind(Protocol):
    def sections(self, records: Sequence[Record]) -> list[Section]:
        """What the report says about these successful runs."""

    def columns(self, record: Record) -> dict[str, Any] | None:
        """More cells for this run's row of `results.csv`, or `None` if it has no row."""


def module(kind: str) -> Kind:
    return cast(Kind, importlib.import_module(f".{KINDS[kind]}", __name__))
