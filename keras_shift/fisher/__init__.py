"""Estimating and storing a network's Fisher information. Private: use `FisherModel`."""
