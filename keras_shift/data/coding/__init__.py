"""Deciding what a table's cells mean, whichever format they came from."""

from .assemble import assemble

__all__ = ["assemble"]
