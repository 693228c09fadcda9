"""Deciding what a table's cells mean, whichever format they came from."""
