"""`describe`: how a dataset is read and whether it shifts, or what a model holds."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_shift.files import replace

from .. import options, terminal
from ..compare import shift
from ..errors import InputError, users_input
from ..handover import description, destination, model_file
from ..report.blocks import Block, Paragraph, Section
from ..report.plotting import png
from ..text import counted

_NOT_IN_TEXT = "Shift is not measured in text. Leave --text out, for the other columns."


def run(arguments: argparse.Namespace) -> int:
    if arguments.data.lower().endswith(".keras"):
        return _describe_model(Path(arguments.data), arguments)
    if arguments.heat_map:
        destination.check_output(arguments.heat_map, arguments.data, flag="--heat-map")
    source = options.load(arguments.data, arguments)

    summary = source.dataset.summary()
    sections = [Section(summary["name"], list(_blocks(summary)))]
    asked_to_cut = arguments.split or arguments.fragments or arguments.heat_map
    if arguments.text and asked_to_cut:
        raise InputError(_NOT_IN_TEXT)
    if arguments.text and summary["groups"]:
        terminal.note(_NOT_IN_TEXT)
    elif asked_to_cut or 2 <= len(summary["groups"]) <= shift.MOST_FRAGMENTS:
        with users_input(summary["name"]):
            summary["shift"] = shift.measure(source, options.settings(source, arguments))
        sections.append(Section("Shift between the fragments", shift.blocks(summary["shift"])))
    elif summary["groups"]:
        terminal.warn(f"shift is measured between 2 to {shift.MOST_FRAGMENTS} fragments only.")
    if arguments.heat_map:
        try:
            replace(arguments.heat_map, png(lambda: shift.heat_map(summary["shift"])))
        except OSError as error:
            raise InputError(f"Cannot write {arguments.heat_map}: {error.strerror}.") from error
    if arguments.json:
        terminal.show_json(summary)
    else:
        terminal.show(sections, everything=True)
    return 0


def _describe_model(path: Path, arguments: argparse.Namespace) -> int:
    if arguments.heat_map:
        terminal.warn("--heat-map is ignored: it draws a dataset's fragments, and this is a model.")
    summary = description.summary(model_file.opened(path, model_file.set_up(arguments), arguments))
    if arguments.json:
        terminal.show_json(summary)
    else:
        terminal.show([Section(str(path), list(description.blocks(summary)))], everything=True)
    return 0


def _blocks(summary: dict[str, Any]) -> Iterator[Block]:
    rows = counted(summary["rows"], "row")
    if summary["unlabelled"]:
        rows += f" ({summary['unlabelled']:,} without a label)"
    if summary["test_rows"]:
        rows += f" and {counted(summary['test_rows'], 'test row')}"
    if len(summary["shape"]) > 1:
        features = f"each {' × '.join(map(str, summary['shape']))}"
    else:
        texts = summary["features"] - summary["numeric"] - summary["nominal"]
        features = (
            f"{counted(summary['features'], 'feature')} "
            f"({summary['numeric']:,} numeric, {summary['nominal']:,} nominal"
            f"{f', {texts} of text' if texts else ''})"
        )
    yield Paragraph(f"{rows}, {features}, {counted(summary['missing'], 'missing cell')}.")
    if summary["task"] == "unsupervised":
        yield Paragraph("No target: name one with --target.")
    else:
        yield Paragraph(f"Target: {summary['target'] or 'y'} ({summary['task']}).")
    for name, reason in summary["dropped"].items():
        yield Paragraph(f"Left out: {name} ({reason}).")
    for heading, counts in (("class", summary["classes"]), ("fragment", summary["groups"])):
        total = sum(counts.values())
        cells = [[name, f"{count:,}", f"{count / total:.1%}"] for name, count in counts.items()]
        yield from description.first_lines([heading, "rows", "share"], cells)
    cells = [
        [each["name"], each["kind"], str(each["categories"] or ""), f"{each['missing']:,}"]
        for each in summary["columns"]
    ]
    yield from description.first_lines(["column", "kind", "categories", "missing"], cells)
