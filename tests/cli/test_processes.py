"""The command's processes. They do not see a test's patches, so a script makes its own."""

import contextlib
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from keras_shift.cli.folder import Folder
from keras_shift.cli.processes import answers

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="they send POSIX signals")

FLAGS = "--target label --by site --network 4 --epochs 8 --seeds 2 --out out"

# Prints which process does each run, and adds methods that misbehave. Each process runs its top.
WATCHED = """
import os, signal, sys, time, warnings

os.environ["_KERAS_SHIFT_COMMAND"] = "1"
from keras_shift.cli import execution, main, scheduling
from keras_shift.cli.compare.methods import METHODS, Method, sequential

attempt = execution._attempt


def watched(job, hardware):
    os.write(1, f"ran {job.run.dataset} {job.run.method} {os.getpid()}\\n".encode())
    if str(job.run) == os.environ.get("DOOMED"):
        os.kill(os.getpid(), signal.SIGKILL)
    return attempt(job, hardware)


def broken(learner, data):
    warnings.warn("this will not end well")
    raise MemoryError("no room")


def slow(learner, data):
    time.sleep(1000 * learner.seed)
    raise TimeoutError


execution._attempt, scheduling._DATASETS_OF_A_PROCESS = watched, 1
METHODS.update({each.__name__: Method(each, "a trial", "red") for each in (broken, slow)})
if __name__ == "__main__":
    from keras_shift.cli.report import plotting

    plotting.png = lambda draw: b""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts deaf to it
    sys.exit(main.main())
"""


@pytest.fixture
def start(command, sites):
    Path("watched.py").write_text(WATCHED)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    with contextlib.ExitStack() as stack:

        def start(more, *data, doomed=""):
            words = [sys.executable, "watched.py", "compare", sites, *data]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            process = subprocess.Popen(
                [*words, *f"{FLAGS} {more}".split()],
                env=environment | {"DOOMED": doomed},
                start_new_session=True,
                **pipes,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def outcomes(folder):
    return {(r.run.method, r.run.seed): r.result for r in Folder(Path(folder)).records()}


def processes_of(name, out):
    """The process of each run of this dataset or method."""
    ran = [line.split() for line in out.splitlines() if line.startswith("ran ")]
    return [int(words[-1]) for words in ran if name in words]


def test_processes_give_the_results_of_one(start, command, sites, no_figures):
    process = start("--methods sequential,broken,c3 --processes 2")
    out, err = process.communicate(timeout=300)
    assert len(set(processes_of("sites", out)) - {process.pid}) == 2
    for name in ("sequential", "c3"):
        first, second = processes_of(name, out)
        assert first == second != process.pid

    assert process.returncode == 1
    assert "sites, broken, seed 1 failed: MemoryError: no room" in err
    assert err.count("this will not end well") == 1
    assert "[1/11] sites" in err
    assert all(line.startswith(("[", "warning: ")) for line in err.splitlines()), err

    command("compare", sites, *FLAGS.split(), "--methods", "sequential,c3", "--out", "one")
    several, one = outcomes("out"), outcomes("one")
    assert len(one) == 9
    assert {key: several[key] for key in one} == one


@pytest.mark.slow
def test_a_new_process_and_its_death_change_no_result(start, command, sites, no_figures):
    shutil.copy(sites, "copy.csv")
    flags = "--methods sequential --processes 1"
    process = start(flags, "copy.csv", doomed="copy, sequential, seed 1")
    out, err = process.communicate(timeout=300)
    (first,), (second,) = (set(processes_of(name, out)) for name in ("sites", "copy"))
    assert len({first, second, process.pid}) == 3
    assert process.returncode == 1
    assert "A process ended early" in err
    assert "Traceback" not in err

    words = ["compare", sites, "copy.csv", *f"{FLAGS} {flags}".split()]
    assert "already holds 8 of 14 runs" in command(*words).err
    command(*words, "--out", "unbroken")
    assert Path("out/results.csv").read_text() == Path("unbroken/results.csv").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("stop", ["Ctrl-C", "kill"])
def test_a_stop_keeps_finished_runs_and_leaves_no_process(start, stop):
    process = start("--methods slow --processes 2")
    records = Path("out/records.jsonl")
    while process.poll() is None and not (records.exists() and b'"slow"' in records.read_bytes()):
        time.sleep(0.05)
    if stop == "kill":
        process.kill()
    else:
        os.killpg(process.pid, signal.SIGINT)
    _, err = process.communicate(timeout=60)  # a child that lived on would hold the pipes open
    assert process.returncode == (-signal.SIGKILL if stop == "kill" else 130)
    assert "Traceback" not in err
    assert ("slow", 0) in outcomes("out")


def test_closing_does_not_wait_for_the_work(monkeypatch):
    monkeypatch.setenv("_KERAS_SHIFT_COMMAND", "1")  # these processes need no TensorFlow
    news = answers(time.sleep, [0, 1000, 1000], 2)
    assert next(filter(None, news)) == [None]
    began = time.monotonic()
    news.close()
    assert time.monotonic() - began < 60
    assert not multiprocessing.active_children()
