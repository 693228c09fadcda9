"""How the readers tell a user what is wrong."""

from ..text import printable


class DataError(ValueError):
    """Data that is broken, ambiguous or too large. The message names the cause and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class DataWarning(UserWarning):
    """A choice that `load` made for you, or a part of the file that it left out."""
