"""The report that ends `make test-gpu`. It is to be sent to others, so it names nobody."""

import os
import platform
import re
import shutil
import subprocess
from collections import Counter
from importlib import metadata
from pathlib import Path

import keras
import pytest
import tensorflow as tf

import keras_shift as ks

NO_GPU = """No GPU was found, so nothing was tested.
Check that `nvidia-smi` lists a card, and that CUDA_VISIBLE_DEVICES does not hide it.
With TF_CPP_MIN_LOG_LEVEL=0, TensorFlow names any library that it cannot load."""


class GpuReport:
    """A pytest plugin. Without a GPU the run fails, or it would pass for a test of one."""

    def __init__(self, gpus):
        self._gpus = gpus
        self._machine = machine(gpus)  # before any test changes a setting
        self._outcomes = {}

    def pytest_runtest_logreport(self, report):
        name = report.nodeid.partition("::")[2]
        if report.failed:
            self._outcomes[name] = "failed", _cause(report.longrepr)
        elif report.skipped:
            self._outcomes[name] = "skipped", report.longrepr[2].removeprefix("Skipped: ")
        elif report.when == "call":
            self._outcomes[name] = "passed", ""

    def pytest_sessionfinish(self, session):
        if not self._gpus and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED

    def pytest_unconfigure(self):
        print(f"\n{self.text()}")

    def text(self):
        outcomes = self._outcomes.items()
        passed = Counter(name.partition("[")[0] for name, (o, _) in outcomes if o == "passed")
        skipped = Counter(why for _, (outcome, why) in outcomes if outcome == "skipped")
        failed = [f"{name}: {why}" for name, (outcome, why) in outcomes if outcome == "failed"]
        lines = [
            *(f"{label + ':':<10}{value}" for label, value in self._machine.items()),
            f"Passed:   {passed.total()}",
            *(f"  {count} of {name}" for name, count in passed.items()),
            f"Skipped:  {skipped.total()}",
            *(f"  {count} {why}" for why, count in skipped.items()),
            f"Failed:   {len(failed)}",
            *(f"  {line}" for line in failed),
            "",
            "Please send us this report, whether or not all passed." if self._gpus else NO_GPU,
        ]
        return "\n".join([" keras-shift GPU report ".center(80, "="), *lines, "=" * 80])


def machine(gpus):
    cards = Counter(map(_card, gpus))
    has_tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
    return {
        "Versions": f"keras-shift {ks.__version__}, TensorFlow {tf.__version__}, "
        f"Keras {keras.__version__}, Python {platform.python_version()}",
        "System": f"{platform.system()} {platform.machine()}",
        "Cards": "; ".join(f"{count} x {card}" for card, count in cards.items()) or "none",
        "Driver": _driver(),
        "CUDA": _cuda(),
        "TF32": f"{'allowed' if has_tf32 else 'off'}"
        + (", but NVIDIA_TF32_OVERRIDE=0" if os.environ.get("NVIDIA_TF32_OVERRIDE") == "0" else "")
        + "; the tests that are named float32 turn it off",
    }


def anonymous(text):
    """`text` without the user's and the machine's names, and with files' names for their paths."""
    text = text.replace(str(Path.home()), "/home")
    text = re.sub(r"(?<![\w:])/(?!job:)(?:[^\s/'\"]+/)+", "", text)
    for name in filter(None, [Path.home().name, os.environ.get("USER"), platform.node()]):
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", "NAME", text)
    return text


def _card(gpu):
    details = tf.config.experimental.get_device_details(gpu)
    capability = ".".join(map(str, details.get("compute_capability") or ["unknown"]))
    return f"{details.get('device_name', 'GPU')} (compute capability {capability})"


def _cuda():
    """Recent builds of TensorFlow do not say which CUDA they want, so name pip's copy of it."""
    if not tf.test.is_built_with_cuda():
        return "TensorFlow was built without it"
    version = tf.sysconfig.get_build_info().get("cuda_version", "it")
    libraries = {
        f"{package.name} {package.version}"
        for package in metadata.distributions()
        if re.match(r"nvidia.(cuda.runtime|cudnn|nccl)", package.name)
    }
    return f"TensorFlow was built for {version}; from pip: {', '.join(sorted(libraries)) or 'none'}"


def _driver():
    if not shutil.which("nvidia-smi"):
        return "unknown: there is no nvidia-smi"
    words = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    done = subprocess.run(words, capture_output=True, text=True)
    return "unknown: nvidia-smi failed" if done.returncode else done.stdout.partition("\n")[0]


def _cause(failure):
    """An error's type and its message. TensorFlow's own errors end with the cause."""
    message = failure.reprcrash.message if hasattr(failure, "reprcrash") else str(failure)
    text = " ".join(anonymous(message).split())
    return text if len(text) <= 400 else f"{text[:150]} ... {text[-245:]}"
