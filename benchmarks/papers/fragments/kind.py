"""The kind `fragments`: what `compare` runs, with a section of the report for each comparison."""

from ...comparison.runs import columns
from ...comparison.sections import sections
from .entry import Entry, jobs

__all__ = ["Entry", "columns", "jobs", "sections"]
