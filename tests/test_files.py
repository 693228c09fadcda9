"""Files and folders are replaced whole, through links, and with their permissions."""

import os
import signal
import stat
from pathlib import Path

import pytest

from keras_shift import files


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def contents():
    return {str(path): path.is_file() and path.read_text() for path in Path().rglob("*")}


def write_folder(path, text):
    with files.folder_written_atomically(Path(path), "graph") as draft:
        (draft / "parts").mkdir(parents=True)
        for name in ("graph", "parts/weights"):
            (draft / name).write_text(text)


@pytest.mark.parametrize("exists", [True, False])
def test_a_link_is_followed_and_the_draft_has_its_extension(exists):
    Path("store").mkdir()
    Path("link.keras").symlink_to("store/blob")
    if exists:
        Path("store/blob").write_text("old")
    with files.written_atomically(Path("link.keras")) as draft:
        draft.write_text(draft.suffix)
    assert (Path("link.keras").is_symlink(), Path("store/blob").read_text()) == (True, ".keras")


def test_a_private_file_is_private_while_it_is_written_and_keeps_its_owners():
    (path := Path("risks.csv")).touch()
    path.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(path, 12, 34)
    os.utime(path, (0, 0))
    before = path.stat()
    with files.written_atomically(path) as draft:
        assert mode(draft) == 0o600
    after = path.stat()
    assert (mode(path), after.st_uid, after.st_gid) == (0o640, before.st_uid, before.st_gid)
    assert after.st_mtime > 0


def test_a_new_file_gets_the_usual_permissions():
    files.replace(Path("ours"), b"")
    Path("usual").touch()
    write_folder("folder", "")
    Path("usual folder").mkdir()
    assert (mode("ours"), mode("folder")) == (mode("usual"), mode("usual folder"))


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_request_to_end_leaves_no_draft(name):
    number = signal.Signals[name]
    before = signal.signal(number, signal.SIG_DFL)
    with pytest.raises(SystemExit) as ended, files.written_atomically(Path("p.csv")) as draft:
        draft.write_text("identifiers")
        assert signal.getsignal(number) != signal.SIG_DFL
        signal.raise_signal(number)
    assert (ended.value.code, contents()) == (128 + number, {})
    assert signal.signal(number, before) == signal.SIG_DFL


def test_a_programs_own_handler_stays():
    before = signal.signal(signal.SIGTERM, print)
    with files.written_atomically(Path("p.csv")):
        during = signal.getsignal(signal.SIGTERM)
    assert during is signal.signal(signal.SIGTERM, before) is print


def test_a_folder_keeps_other_files_its_link_and_its_permissions():
    write_folder("a/1", "old")
    Path("a/1/parts/notes").write_text("mine")
    Path("a/1").chmod(0o700)
    Path("a/1/graph").chmod(0o600)
    Path("live").symlink_to("a/1")
    before = contents()
    write_folder("live", "new")
    assert contents() == before | {"a/1/graph": "new", "a/1/parts/weights": "new"}
    assert (mode("a/1"), mode("a/1/graph"), Path("live").is_symlink()) == (0o700, 0o600, True)


@pytest.mark.parametrize("is_after", [False, True])
@pytest.mark.parametrize("step", range(4))
def test_a_stop_at_any_step_keeps_the_old_folder(monkeypatch, step, is_after):
    write_folder("served", "old")
    before, rename, steps = contents(), Path.rename, iter(range(99))

    def stopping(source, destination):
        is_due = next(steps) == step
        if is_after or not is_due:
            rename(source, destination)
        if is_due:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", stopping)
    with pytest.raises(KeyboardInterrupt):
        write_folder("served", "new")
    assert contents() == before
