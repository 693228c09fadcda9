"""The entry point of `keras-shift`. The command itself is `keras_shift.cli`.

`import keras_shift` must register its classes with Keras, which takes the seconds that TensorFlow
needs to start. Only a module outside the package runs early enough to ask it to wait.
"""

import os
import sys


def main() -> int:
    # The processes that do its runs inherit both. Without the second, they would start by
    # importing any `pickle.py` or `signal.py` that lies in the user's folder.
    os.environ.update(_KERAS_SHIFT_COMMAND="1", PYTHONSAFEPATH="1")
    from keras_shift.cli.main import main

    return main()


if __name__ == "__main__":
    sys.exit(main())
