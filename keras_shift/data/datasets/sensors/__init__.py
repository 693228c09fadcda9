"""Sensor recordings: readers, windows and splits by subject."""
