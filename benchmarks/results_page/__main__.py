"""`python -m benchmarks.results_page` rewrites the manual's tables and figures."""

from .page import main

main()
