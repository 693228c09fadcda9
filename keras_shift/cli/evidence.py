"""The command's one way to `benchmarks`, which holds the suites and reports their records."""

import importlib
import importlib.util
from pathlib import Path
from types import ModuleType

_IN_A_CHECKOUT = Path(__file__).parents[2] / "benchmarks"


def module(name: str) -> ModuleType:
    """A module of the package, which installs as `keras_shift_benchmarks`."""
    # Any project may have a folder named `benchmarks`, so that name is trusted only for our own.
    found = importlib.util.find_spec("benchmarks")
    is_ours = found and found.origin == str(_IN_A_CHECKOUT / "__init__.py")
    is_ours = is_ours and (_IN_A_CHECKOUT / "papers" / "suites").is_dir()
    return importlib.import_module(
        f"{'benchmarks' if is_ours else 'keras_shift_benchmarks'}.{name}"
    )
