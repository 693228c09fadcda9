"""Scripts that measure the project's targets: `python -m benchmarks.targets.NAME`."""
