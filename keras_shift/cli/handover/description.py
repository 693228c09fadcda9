"""What a model's file holds and reveals, as plain values and in words."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from keras_shift import TabularModel

from ..report.blocks import Block, Paragraph, Section, Table
from ..text import counted, listed

_MOST_NAMES = 8
_MOST_LINES = 30


def summary(model: TabularModel) -> dict[str, Any]:
    """What `describe MODEL --json` prints."""
    coding, contents = model.coding, dataclasses.asdict(model.contents())
    return contents | {
        "task": "classification" if coding.class_names else "regression",
        "target": coding.target,
        "classes": list(coding.class_names),
        "shape": list(coding.shape),
        "columns": [
            {"name": each.name, "kind": each.kind, "categories": list(each.categories or ())}
            for each in coding.columns
        ],
        "backbone": model.backbone,
        "parameters": model.network.count_params(),
        "learned_from": [
            {"name": each.name, "rows": each.rows}
            | ({"epsilon": each.epsilon, "delta": each.delta} if each.epsilon else {})
            for each in model.lessons
        ],
    }


def purpose(summary: dict[str, Any]) -> str:
    classes = f"as {_few(summary['classes'], 'or')}" if summary["classes"] else "as a quantity"
    inputs = counted(len(summary["columns"]), "column")
    if not summary["columns"]:
        inputs = f"inputs of {' × '.join(map(str, summary['shape']))}"
    through = f", through the backbone {summary['backbone']}" if summary["backbone"] else ""
    return f"It predicts {summary['target']} {classes}, from {inputs}{through}."


def history(summary: dict[str, Any]) -> str:
    if not summary["rows"]:
        return "It has learned nothing yet."
    sources = [
        f"{each['name']} (about {each['rows']:,}, at ε = {each['epsilon']:g})"
        if "epsilon" in each
        else f"{each['name']} ({each['rows']:,})"
        for each in summary["learned_from"]
    ]
    rows = counted(round(summary["rows"]), "row")
    return f"It has learned from {rows}{': ' * bool(sources)}{_few(sources, 'and')}."


def revelations(summary: dict[str, Any]) -> Iterator[Paragraph]:
    yield Paragraph("What the file reveals:")
    for sentence in summary["reveals"]:
        yield Paragraph(f"- {sentence}")


def of_written(model: TabularModel, path: Path, news: Sequence[Block] = ()) -> Section:
    """What a command says of the trained model that it has saved."""
    about = summary(model)
    opening = [Paragraph(purpose(about)), Paragraph(history(about))]
    return Section(f"Wrote {path}", [*opening, *news, *revelations(about)])


def first_lines(header: list[str], rows: list[list[str]]) -> Iterator[Table]:
    """A table of `describe`, if it has rows. A long one is cut short."""
    if rows:
        more = len(rows) - _MOST_LINES
        caption = f"And {more:,} more; --json lists them all." if more > 0 else ""
        yield Table(header, rows[:_MOST_LINES], caption)


def blocks(summary: dict[str, Any]) -> Iterator[Block]:
    """All that `describe MODEL` says."""
    yield Paragraph(purpose(summary))
    yield Paragraph(history(summary))
    size = f"Its network has {counted(summary['parameters'], 'parameter')}."
    memory = f"a {summary['structure']} Fisher, and {summary['rehearsal'] or 'nothing'} to rehearse"
    yield Paragraph(f"{size} It keeps {memory}." if summary["rows"] else size)
    rows = [
        [each["name"], each["kind"], _few(each["categories"], "and")] for each in summary["columns"]
    ]
    yield from first_lines(["column", "kind", "categories"], rows)
    yield from revelations(summary)


def _few(names: list[str], conjunction: str) -> str:
    if len(names) > _MOST_NAMES:
        names = [*names[: _MOST_NAMES - 1], f"{len(names) - _MOST_NAMES + 1:,} more"]
    return listed(names, conjunction)
