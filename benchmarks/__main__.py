"""`python -m benchmarks` is the `keras-shift` command."""

import sys

from .cli import main

sys.exit(main())
