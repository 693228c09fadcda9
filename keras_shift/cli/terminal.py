"""Results on standard output; progress and warnings on standard error.

Users' text passes through `printable` and is never read as markup.
"""

import contextlib
import json
import os
import sys
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, TextIO, TypeVar

import rich.box
import rich.progress
import rich.table
from rich.console import Console
from rich.text import Text

from .report.blocks import Code, Paragraph, Section, Table
from .text import printable

Item = TypeVar("Item")

_SECONDS_BETWEEN_LOG_LINES = 5
_WIDTH_OF_A_PIPE = 200


def write(text: str, stream: TextIO) -> None:
    """A reader that has left, as `head` does, is no error: the work goes on unheard."""
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:  # what is left in the buffer must not fail again at the exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            raise


def note(message: str) -> None:
    write("\n  ".join(map(printable, message.split("\n"))) + "\n", sys.stderr)


def warn(message: str) -> None:
    note(f"warning: {message}")


@contextlib.contextmanager
def plain_warnings() -> Iterator[None]:
    """Show each Python warning once, as a line without its source."""
    seen = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            warn(str(message))

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


def progress(
    items: Sequence[Item], label: Callable[[Item], str], *, show: bool
) -> Generator[Item, None, None]:
    """Yield the items behind a bar, or, in a log, with a line every few seconds."""
    console = Console(stderr=True)
    if not (show and items):
        yield from items
    elif console.is_terminal:
        with rich.progress.Progress(
            rich.progress.BarColumn(24),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TimeElapsedColumn(),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        ) as bar:
            task = bar.add_task("", total=len(items))
            for done, item in enumerate(items):
                bar.update(task, completed=done, description=printable(label(item)))
                yield item
    else:
        due = 0.0
        for number, item in enumerate(items, 1):
            if time.monotonic() >= due:
                note(f"[{number}/{len(items)}] {label(item)}")
                due = time.monotonic() + _SECONDS_BETWEEN_LOG_LINES
            yield item


def say(text: str, style: str = "") -> None:
    _print(_text(text, style), soft_wrap=True)


def show_json(value: object) -> None:
    write(json.dumps(value, indent=2, allow_nan=False) + "\n", sys.stdout)


def show_report(sections: Sequence[Section]) -> None:
    """Print a report's essentials, with what sums up the datasets last, where the eye lands."""
    show(sorted(sections, key=lambda section: not section.dataset), everything=False)


def show(sections: Iterable[Section], *, everything: bool) -> None:
    for section in sections:
        blocks = section.words(everything=everything)
        if not blocks:
            continue
        say(section.title, "bold underline")
        after_table = False
        for block in blocks:
            if isinstance(block, Table) or after_table:
                say("")
            after_table = isinstance(block, Table)
            if isinstance(block, Paragraph):
                say(block.text, "bold" if block.verdict else "")
                continue
            if isinstance(block, Code):
                for line in block.lines:
                    say(f"  {line}", "cyan")
                continue
            _print(_table(block))
            if block.caption:
                say(block.caption, "dim")
        say("")


def _print(thing: Any, **options: Any) -> None:
    console = Console(width=None if sys.stdout.isatty() else _WIDTH_OF_A_PIPE)
    with console.capture() as captured:
        console.print(thing, **options)
    write(captured.get(), sys.stdout)


def _table(table: Table) -> rich.table.Table:
    drawn = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(table.header):
        drawn.add_column(_text(name), justify="right" if index else "left", overflow="fold")
    for row in table.rows:
        drawn.add_row(*map(_text, row))
    return drawn


def _text(text: str, style: str = "") -> Text:
    # Escape here what the stream cannot encode, so that columns are measured as they print.
    encoding = sys.stdout.encoding or "utf-8"
    if not encoding.lower().startswith("utf"):
        text = text.replace("±", "+/-").replace("²", "^2").replace("…", "...")
        text = text.replace("³", "^3").replace("−", "-").replace("λ", "lambda")
    return Text(printable(text).encode(encoding, "backslashreplace").decode(encoding), style)
