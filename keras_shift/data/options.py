"""What the user has said about a file."""

import codecs
from dataclasses import dataclass

from .errors import DataError, listing
from .table import fold

_CHOICES = {
    "task": ("classification", "regression"),
    "decimal": (".", ","),
    "date_order": ("dmy", "mdy", "ymd"),
}


@dataclass(frozen=True)
class Options:
    """The arguments of `load`, checked."""

    target: str | None = None
    by: str | None = None
    task: str | None = None
    drop: tuple[str, ...] = ()
    nominal: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    keep_case: bool = False
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | None = None
    date_order: str | None = None
    sheet: str | None = None

    @property
    def wanted(self) -> set[str]:
        """The folded names of the columns that the file must have."""
        return {fold(name) for name in (self.target, self.by) if name}

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise _refusal(name, f"one of {listing(choices)}", getattr(self, name))
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise _refusal("delimiter", "one character, 'tab' or 'space'", self.delimiter)
        if self.header is not None and (type(self.header) is not int or self.header < 0):
            raise _refusal("header", "a line number from 1, or 0 for no header", self.header)
        if self.encoding is not None:
            try:
                "a".encode(codecs.lookup(self.encoding).name)
            except (LookupError, ValueError):
                raise _refusal("encoding", "a name such as 'cp1252'", self.encoding) from None


def _refusal(name: str, allowed: str, received: object) -> DataError:
    flag = name.replace("_", "-")
    return DataError(f"{name} (--{flag}) must be {allowed}. Received: {received!r}")
