"""The `keras-shift` command: its flags, its commands, and the runs and reports behind them."""
