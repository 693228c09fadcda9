"""What a report is made of. Experiments supply these, and each format renders them.

All text is plain: escaping it is the format's job. The terminal shows only `essential` blocks.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from ..records import Record

if TYPE_CHECKING:
    import matplotlib.figure


@dataclass(frozen=True)
class Paragraph:
    text: str
    verdict: bool = False
    essential: bool = True


@dataclass(frozen=True)
class Code:
    """Commands to type."""

    lines: Sequence[str]
    essential: bool = True


@dataclass(frozen=True)
class Table:
    """Rows of text. The first column names the row, and the others are aligned as numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    essential: bool = True


@dataclass(frozen=True)
class Figure:
    """A picture, drawn only when a format needs it. `name` is unique within its section."""

    name: str
    caption: str
    draw: Callable[[], "matplotlib.figure.Figure"]


Block = Paragraph | Code | Table | Figure


@dataclass(frozen=True)
class Section:
    """Blocks under a title. Sections about the same `dataset` are kept together."""

    title: str
    blocks: Sequence[Block]
    dataset: str = ""

    def words(self, *, everything: bool = False) -> list[Paragraph | Code | Table]:
        """The essential blocks, or all of them, without the figures."""
        return [b for b in self.blocks if not isinstance(b, Figure) and (everything or b.essential)]


class Reporter(Protocol):
    """What a report asks of a kind of experiment."""

    def sections(self, records: Sequence[Record]) -> list[Section]:
        """What the report says about these successful runs, which may be only some of a suite's."""

    def columns(self, record: Record) -> dict[str, Any] | None:
        """More cells for this run's row of `results.csv`, or `None` if it has no row."""


Reporters = Mapping[str, Reporter]  # by the records' kind, in the order of the report
