"""The kind `fragments`: what `compare` runs, with a section of the report for each comparison."""

from .entry import Entry, jobs
from .runs import columns
from .sections import sections

__all__ = ["Entry", "columns", "jobs", "sections"]
