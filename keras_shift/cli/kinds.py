"""Who reports each kind of record."""

from collections.abc import Iterable

from . import evidence
from .compare import sections, shift
from .records import Record
from .report.blocks import Reporters

_OF_COMPARE: Reporters = {"fragments": sections, "shift": shift}


def reporters(records: Iterable[Record]) -> Reporters:
    """The suites' kinds are loaded only for records that `compare` did not write."""
    if all(record.run.kind in _OF_COMPARE for record in records):
        return _OF_COMPARE
    return evidence.module("papers.kinds").reporters()
