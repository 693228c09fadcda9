"""The ways of storing the Fisher, one to a file."""

from .block import Block
from .diagonal import Diagonal
from .full import Full
from .kronecker import Kronecker

STRUCTURES: dict[str, type[Block]] = {"diagonal": Diagonal, "kronecker": Kronecker, "full": Full}

__all__ = ["STRUCTURES", "Block", "Diagonal", "Full", "Kronecker"]
