"""The evidence: the suites that `keras-shift run` runs, the speed rows and the results page."""
