"""The manual's tables and figures, built from the records in `results`. It is not installed."""
