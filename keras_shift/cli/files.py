"""Writing a file so that a reader finds the old one or the new one, never a part."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from keras_shift.files import written_atomically


@contextlib.contextmanager
def replaced_whole(path: Path) -> Iterator[BinaryIO]:
    """Yield a file to write to, which takes the place of `path` if the block succeeds."""
    with written_atomically(path) as draft, draft.open("wb") as file:
        yield file


def replace(path: Path, content: bytes) -> None:
    with replaced_whole(path) as file:
        file.write(content)
