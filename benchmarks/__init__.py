"""The keras-shift command: methods, runs, records and reports."""
