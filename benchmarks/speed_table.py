"""A row of the speed tables, and how its record is shown, here or by `keras-shift report`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from keras_shift.cli.records import Record
from keras_shift.cli.report.blocks import Section, Table


class Row(NamedTuple):
    """One measure.

    Attributes:
        value, baseline: Ours, and what it is set against, if anything.
        unit: That of both.
        target: What the ratio, or a value that stands alone, should come to.
        rounds: How many were timed.
        margin: Half the width of the ratio's 95% interval, as a share of the ratio.
        quartiles: Those of the single rounds' ratios, which only an earlier release's records have.
    """

    measure: str
    value: float
    baseline: float | None = None
    unit: str = "s"
    target: str = ""
    rounds: int | None = None
    margin: float | None = None
    quartiles: tuple[float, float] | None = None


def cells(row: Row) -> list[str]:
    """The ratio is that of the two figures as they are printed."""
    value, baseline = _rounded(row.value), _rounded(row.baseline or 0)
    return [
        row.measure,
        f"{value:,.10g} {row.unit}",
        f"{baseline:,.10g} {row.unit}" if baseline else "",
        f"{_rounded(value / baseline):g}×" if baseline else "",
        "" if row.margin is None else f"± {row.margin:.1%}",
        str(row.rounds or ""),
        "{:.2f} to {:.2f}".format(*row.quartiles) if row.quartiles else "",
        row.target,
    ]


def columns(record: Record) -> dict[str, Any]:
    return record.result.details["row"]


def sections(records: Sequence[Record]) -> list[Section]:
    topics = defaultdict(list)
    for details in sorted((each.result.details for each in records), key=lambda d: d["place"]):
        topics[details["topic"]].append(cells(Row(**details["row"])))
    header = ["measure", "value", "against", "ratio", "margin", "rounds", "middle half", "target"]
    found = []
    for topic, rows in topics.items():
        filled = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
        names, *lines = zip(*filled, strict=True)
        found.append(Section(topic, [Table(names, lines)]))
    return found


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
