"""A model with its data's coding, which goes from site to site and then into service."""

from .model import TabularModel

__all__ = ["TabularModel"]
