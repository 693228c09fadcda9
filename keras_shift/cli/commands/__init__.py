"""One module for each command, with `run(arguments) -> status`. `parser.py` has their flags."""
