"""`python -m keras_shift.cli` is the command, but imports TensorFlow before it reads its flags."""

import sys

from .main import main

if __name__ == "__main__":
    sys.exit(main())
