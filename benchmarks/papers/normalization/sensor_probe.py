"""The kind `norm-sensor-probe`: decoding the subject from each variant's features."""

from dataclasses import dataclass

from . import probing, sensors
from .probing import columns, jobs, sections

__all__ = ["Entry", "columns", "jobs", "sections"]


@dataclass(frozen=True, kw_only=True)
class Entry(probing.Entry, sensors.Entry):
    """The keys of a probe, and of `norm-sensors`."""
