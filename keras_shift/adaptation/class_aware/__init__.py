"""Adaptation that tells a new sensor from a new mix of classes. `search.py` has the method."""
