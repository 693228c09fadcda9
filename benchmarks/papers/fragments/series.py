"""Titles for C³'s comparisons, of which some have all of a dataset's rows and some a subset."""

from collections import defaultdict
from collections.abc import Sequence

from keras_shift.cli.compare.outcomes import Comparison
from keras_shift.cli.records import Record

Series = dict[str, list[Comparison]]  # by title, comparisons that differ in their fragments alone


def series_in(records: Sequence[Record]) -> Series:
    """Whole datasets come first. A subset's title gives its size."""
    by_rows = defaultdict(list)
    for record in records:
        by_rows[record.run.settings["rows"] or 0].append(record)
    return {
        title + f", {rows:,} rows" * bool(rows): comparisons
        for rows in sorted(by_rows)
        for title, comparisons in Comparison.series_in(by_rows[rows]).items()
    }
