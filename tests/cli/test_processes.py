"""`compare` forks only if it imported TensorFlow itself, so these tests start a process."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tensorflow as tf

from keras_shift.cli.folder import Folder
from keras_shift.cli.forked import forked_map

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

FLAGS = "--target label --by site --network 4 --epochs 8 --seeds 2 --out out"

# Prints which process does each run, and adds methods that misbehave.
WATCHED = """
import os, signal, sys, time, warnings
os.environ["_KERAS_SHIFT_COMMAND"] = "1"
from keras_shift.cli import main as cli, execution
from keras_shift.cli.compare.methods import METHODS, Method, sequential
from keras_shift.cli.report import plotting

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts deaf to it
first, attempt = os.getpid(), execution._attempt


def watched(job, hardware):
    os.write(1, f"ran {job.run.method} {os.getpid()}\\n".encode())
    return attempt(job, hardware)


def greedy(learner, data):
    if os.getpid() != first:
        os.kill(os.getpid(), signal.SIGKILL)
    return sequential(learner, data)


def broken(learner, data):
    warnings.warn("this will not end well")
    raise MemoryError("no room")


def slow(learner, data):
    time.sleep(1000 * learner.seed)
    raise TimeoutError


execution._attempt, plotting.png = watched, lambda draw: b""
METHODS.update({each.__name__: Method(each, "a trial", "red") for each in (greedy, broken, slow)})
sys.exit(cli.main())
"""


@pytest.fixture
def start(command, sites):
    Path("watched.py").write_text(WATCHED)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    with contextlib.ExitStack() as stack:

        def start(more):
            words = [sys.executable, "watched.py", "compare", sites, *f"{FLAGS} {more}".split()]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            process = subprocess.Popen(words, env=environment, start_new_session=True, **pipes)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def outcomes(folder):
    return {(r.run.method, r.run.seed): r.result for r in Folder(Path(folder)).records()}


def test_processes_give_the_results_of_one_whatever_happens_to_them(
    start, command, sites, no_figures
):
    process = start("--methods sequential,greedy,broken,c3 --processes 3")
    out, err = process.communicate(timeout=300)
    ran = [line.split()[1:] for line in out.splitlines() if line.startswith("ran ")]
    processes = {name: [int(pid) for each, pid in ran if each == name] for name, _ in ran}
    assert processes["greedy"][1:] == [process.pid] * 2
    for name in ("sequential", "c3"):
        assert processes[name][0] == processes[name][1] != process.pid
    assert processes["sequential"][0] != processes["broken"][0]

    assert process.returncode == 1
    assert "sites, broken, seed 1 failed: MemoryError: no room" in err
    assert err.count("this will not end well") == err.count("a process ended early") == 1
    assert "Traceback" not in err

    command("compare", sites, *FLAGS.split(), "--methods", "sequential,c3", "--out", "one")
    forked, one = outcomes("out"), outcomes("one")
    assert len(one) == 9
    assert {key: forked[key] for key in one} == one
    assert forked["greedy", 1] == one["sequential", 1]


@pytest.mark.parametrize("stop", ["Ctrl-C", pytest.param("kill", marks=pytest.mark.slow)])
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


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_no_child_works_once_tensorflow_has_started():
    tf.constant(0)
    with pytest.raises(StopIteration) as end:
        next(forked_map(str.upper, "ab", str, 2))
    assert end.value.value == ["a", "b"]
