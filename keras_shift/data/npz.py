"""Reading the arrays of an `.npz` file."""

from .formats.npz import read_arrays

__all__ = ["read_arrays"]
