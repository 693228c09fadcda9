"""`make test` hides the GPUs; `make test-gpu` sees them, and ends with a report."""

import os
import platform
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import tensorflow as tf

import environment
from gpu_report import GpuReport

CARDS = {"CUDA_VISIBLE_DEVICES": "0,1"}


def test_these_tests_and_their_subprocesses_see_no_gpu():
    assert not tf.config.list_physical_devices("GPU")
    script = "import os; print(os.environ['CUDA_VISIBLE_DEVICES'])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "-1\n"


@pytest.mark.parametrize("given", [{}, CARDS, CARDS | {environment.IN_PARALLEL: "gw0"}])
def test_cards_are_hidden_even_if_the_user_chose_some(given):
    assert environment.for_tests(given)["CUDA_VISIBLE_DEVICES"] == "-1"


@pytest.mark.parametrize("given", [{}, CARDS])
def test_make_test_gpu_leaves_the_cards_and_xla_as_they_are(given):
    recipe = (Path(__file__).parents[2] / "Makefile").read_text().partition("\ntest-gpu:")[2]
    assert f"{environment.ON_GPUS}=1 $(BIN)/pytest" in recipe.partition("\n\n")[0]
    found = environment.for_tests(given | {environment.ON_GPUS: "1"})
    assert found.get("CUDA_VISIBLE_DEVICES") == given.get("CUDA_VISIBLE_DEVICES")
    assert "XLA_FLAGS" not in found


def finish(report, name, outcome, longrepr=None, when="call"):
    test = pytest.TestReport(f"tests/test_a.py::{name}", ("", 0, ""), {}, outcome, longrepr, when)
    report.pytest_runtest_logreport(test)


def test_the_report_gives_the_machine_and_each_outcome_and_names_nobody(monkeypatch):
    details = {"device_name": "NVIDIA A100", "compute_capability": (8, 0)}
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda _: details)
    monkeypatch.setattr(Path, "home", lambda: Path("/users/some one"))
    monkeypatch.setattr(platform, "node", lambda: "lab-box")
    monkeypatch.setitem(os.environ, "USER", "someone")
    installed = [SimpleNamespace(name=name, version="9") for name in ("nvidia-cudnn-cu12", "own")]
    monkeypatch.setattr("importlib.metadata.distributions", lambda: installed)
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: True)
    report = GpuReport(["first", "second"])
    finish(report, "test_fit[1]", "passed", when="setup")
    finish(report, "test_fit[1]", "passed")
    finish(report, "test_fit[3]", "skipped", ("", 0, "Skipped: needs 3 GPUs"), "setup")
    error = (
        "InternalError: /users/some one/work/step.py\non lab-box, pytest-of-someone, /job:a/GPU:1"
    )
    finish(report, "test_fit[2]", "failed", error)
    lines = report.text().splitlines()
    assert "Cards:    2 x NVIDIA A100 (compute capability 8.0)" in lines
    assert f"TensorFlow {tf.__version__}" in lines[1]
    assert any(line.endswith("; from pip: nvidia-cudnn-cu12 9") for line in lines)
    assert lines[lines.index("Passed:   1") + 1 :][:5] == [
        "  1 of test_fit",
        "Skipped:  1",
        "  1 needs 3 GPUs",
        "Failed:   1",
        "  test_fit[2]: InternalError: step.py on NAME, pytest-of-NAME, /job:a/GPU:1",
    ]


def test_without_a_gpu_the_report_says_so_and_the_run_fails():
    report, session = GpuReport([]), SimpleNamespace(exitstatus=pytest.ExitCode.OK)
    report.pytest_sessionfinish(session)
    assert session.exitstatus != pytest.ExitCode.OK
    assert "No GPU was found, so nothing was tested." in report.text()
