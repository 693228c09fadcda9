"""The parts of the packaging that pyproject.toml cannot state."""

from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
RUNNER = "keras_shift_benchmarks"

setup(
    install_requires=(ROOT / "requirements.txt").read_text().split(),
    packages=[
        *find_packages(include=["keras_shift", "keras_shift.*"]),
        "keras_shift.keel_data",
        RUNNER,
        *(f"{RUNNER}.{name}" for name in find_packages("benchmarks")),
    ],
    package_dir={RUNNER: "benchmarks", "keras_shift.keel_data": "keel_data"},
    package_data={"": ["py.typed", "*.dat.gz", "*.md", "*.jinja", "*.css", "*.toml"]},
)
