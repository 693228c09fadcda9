"""The kinds of experiment.

A kind is a module that makes `Job`s, and tells the report what their records mean. To add one,
write the module and name it in `KINDS`. It imports the library only inside its jobs, so that a
report can be built without TensorFlow.
"""

import importlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, cast

if TYPE_CHECKING:
    from ..execution import Job
    from ..records import Record
    from ..report.blocks import Section
    from ..suites.context import Context

# A record's kind → its module in this package, in the order of the report.
KINDS = {
    "fragments": "fragments.kind",
    "batchwise": "fragments.batchwise",
    "foldwise": "fragments.foldwise",
    "ranking": "fragments.ranking",
    "shift": "shift",
    "label-noise": "label_noise.kind",
    "norm-images": "normalization.images",
    "norm-sensors": "normalization.sensors",
    "norm-image-probe": "normalization.image_probe",
    "norm-sensor-probe": "normalization.sensor_probe",
}


class Kind(Protocol):
    Entry: Any
    """The keys of its `[[experiment]]` in a suite: a subclass of `suites.entry.Entry`."""

    def jobs(self, entry: Any, dataset: str, context: "Context") -> Iterable["Job"]:
        """The runs on one of the entry's datasets. This reads data, but trains nothing."""

    def sections(self, records: Sequence["Record"]) -> list["Section"]:
        """What the report says about these successful runs, which may be only some of a suite's."""

    def columns(self, record: "Record") -> dict[str, Any] | None:
        """More cells for this run's row of `results.csv`, or `None` if it has no row."""


def module(kind: str) -> Kind:
    return cast(Kind, importlib.import_module(f".{KINDS[kind]}", __name__))
