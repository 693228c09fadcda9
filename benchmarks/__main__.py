"""`python -m benchmarks` is the `keras-shift` command."""

import sys

from keras_shift_command import main

sys.exit(main())
