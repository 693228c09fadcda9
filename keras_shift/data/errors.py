"""How the readers tell a user what is wrong, and what settles it."""

from ..text import printable


class DataError(ValueError):
    """Data that is broken, ambiguous or too large. The message names the cause and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class DataWarning(UserWarning):
    """A choice that `load` made for you, or a part of the file that it left out."""


def option(keyword: str, value: str | int | list[str]) -> str:
    """An option as it is typed on the command line and in Python."""
    shown = str(value[0] if isinstance(value, list) else value)
    if not shown.replace("-", "").replace("_", "").isalnum():
        shown = f"'{shown}'"
    return f"--{keyword.replace('_', '-')} {shown} ({keyword}={value!r})"
