"""Print the table of docs/speed.md. Run it on an idle machine."""

import argparse
from collections.abc import Iterable, Sequence

from .. import startup


def main(arguments: Sequence[str] | None = None) -> None:
    startup.import_library()
    from . import command, growth, library, timing

    groups = {
        group.__name__: group
        for group in (
            *(library.penalty, library.consolidate, library.diw, library.adaptive),
            *(library.small_fragments, command.compare, command.usage),
            *(growth.resnet, growth.more_rows, growth.more_fragments, growth.more_runs),
        )
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups, help="what to measure")
    parser.add_argument("--rows", type=int, default=6400, help="the rows of an epoch")
    parser.add_argument("--repeats", type=int, default=15, help="the timed rounds")
    options = parser.parse_args(arguments)

    _print(field.capitalize() for field in timing.Row._fields)
    _print("---" for _ in timing.Row._fields)
    for name in options.only:
        for row in groups[name](options.rows, options.repeats):
            _print(row)


def _print(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
