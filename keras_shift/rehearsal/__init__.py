"""What is kept of earlier fragments' inputs, so that later training can go over them again."""

from .moments import Moments
from .rows import KeptRows
from .store import Store

REHEARSALS: dict[str, type[Store]] = {"moments": Moments, "rows": KeptRows}

__all__ = ["REHEARSALS", "KeptRows", "Moments", "Store"]
