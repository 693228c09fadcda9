"""The kind `fragments`: what `compare` runs, with a section of the report for each comparison."""

from keras_shift.cli.compare.sections import columns, sections

from .entry import Entry, jobs

__all__ = ["Entry", "columns", "jobs", "sections"]
