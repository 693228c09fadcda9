"""Writing files whole or not at all, through links, and with the permissions that they had."""

import contextlib
import os
import shutil
import signal
import tempfile
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def written_atomically(path: Path) -> Iterator[Path]:
    """Yield a path to write to, with the same extensions, which replaces `path` on success."""
    target = path.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    with _writing(path, draft):
        try:
            draft.touch(0o600 if target.exists() else 0o666)
            yield draft
            _finish(draft, target)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def replace(path: Path, content: bytes) -> None:
    with written_atomically(path) as draft:
        draft.write_bytes(content)


@contextlib.contextmanager
def folder_written_atomically(path: Path, marker: str) -> Iterator[Path]:
    """Yield a folder to fill. On success its files go into `path`, beside any others there.

    Readers know the folder by its file `marker`, which is absent while old and new files mix.
    """
    target = path.resolve()
    home = target if target.exists() else target.parent  # a mounted volume cannot be renamed
    with _writing(path, home):
        home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=home) as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            yield new
            names = [each.relative_to(new) for each in new.rglob("*") if each.is_file()]
            names.sort(key=lambda name: name == Path(marker))
            for name in names:
                _finish(new / name, target / name)
            if home != target:
                new.rename(target)
                return
            out = [(target / name, old / name) for name in names[::-1] if (target / name).exists()]
            _move_all(out + [(new / name, target / name) for name in names])


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    with contextlib.ExitStack() as undoing:
        for source, destination in moves:
            destination.parent.mkdir(parents=True, exist_ok=True)
            undoing.callback(_move_back, source, destination)
            source.rename(destination)
        undoing.pop_all()


def _move_back(source: Path, destination: Path) -> None:
    if not source.exists():
        destination.rename(source)


def _finish(draft: Path, target: Path) -> None:
    """Put the draft on the disk, and let those read it who could read the file that it replaces."""
    with draft.open("rb+") as file:
        os.fsync(file.fileno())
    if not target.exists():
        return
    if os.name == "posix":
        with contextlib.suppress(OSError):  # only root may give a file away
            os.chown(draft, -1, target.stat().st_gid)
            os.chown(draft, target.stat().st_uid, -1)
    shutil.copystat(target, draft)  # with any access list
    os.utime(draft)


@contextlib.contextmanager
def _writing(path: Path, drafts: Path) -> Iterator[None]:
    """Have errors name `path`, and have a request to end the process clean up as Ctrl-C does."""

    def end(number: int, _: object) -> None:
        raise SystemExit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    endings = [each for each in signal.Signals if is_main and each.name in ("SIGTERM", "SIGHUP")]
    unhandled = [each for each in endings if signal.getsignal(each) == signal.SIG_DFL]
    try:
        for each in unhandled:
            signal.signal(each, end)
        yield
    except OSError as error:
        if error.errno and str(error.filename or drafts).startswith(str(drafts)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        for each in unhandled:
            signal.signal(each, signal.SIG_DFL)
