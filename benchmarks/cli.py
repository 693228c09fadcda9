"""The `keras-shift` command.

Parsing imports nothing heavy, so `--help` and a mistyped flag never wait for TensorFlow.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import NoReturn

from . import terminal
from .commands import compare, describe, evaluate, export, init, merge, predict, report, run, train
from .errors import InputError, NeedsNewProcessError
from .text import printable

COMMANDS = {
    command.__name__.rpartition(".")[2]: command
    for command in (describe, compare, init, train, merge, predict, evaluate, export, run, report)
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Return 0 on success, 1 if a run failed, and 2 for bad arguments or input."""
    command = None
    try:
        arguments = _parser().parse_args(argv)
        command = COMMANDS[arguments.command]
        with terminal.plain_warnings():
            return command.run(arguments)
    except InputError as error:
        terminal.note(f"keras-shift: error: {error}")
        return 2
    except BrokenPipeError:  # the reader has all that it wants
        return 0
    except OSError as error:  # a full disk, say: the input's own were turned into InputError
        terminal.note(f"keras-shift: error: {error}")
        return 1
    except KeyboardInterrupt:
        if command in (compare, run, report):
            terminal.note("Stopped. Finished runs are kept, and the same command resumes.")
        else:
            terminal.note("Stopped. No file was changed.")
        return 130
    except NeedsNewProcessError:
        terminal.note("Going on in a new process, to free the code that XLA has compiled.")
    finally:
        terminal.write("", sys.stdout)
    if argv is None:  # the process is the command's own
        os.execv(sys.executable, sys.orig_argv)
    return subprocess.call([sys.executable, "-m", __name__.partition(".")[0], *argv])


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{printable(message)}\nSee `{self.prog} --help`.")


class _Version(argparse.Action):
    def __call__(self, *_: object, **__: object) -> NoReturn:
        import importlib.metadata

        print("keras-shift", importlib.metadata.version("keras-shift"))
        sys.exit(0)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="keras-shift",
        description="Find out whether your data shifts, and train a model that copes with it.",
        epilog="Try `keras-shift compare`, which needs no data of your own.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        summary = (command.__doc__ or "").partition("\n")[0]
        subparser = commands.add_parser(
            name,
            help=summary,
            description=command.__doc__,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.add_arguments(subparser)
    return parser
