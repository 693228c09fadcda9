"""The experiments that suites run: each kind, the suite files, and their reader."""
