"""Writing a file so that a reader finds the old one or the new one, never a part."""

import contextlib
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replaced_whole(path: Path) -> Iterator[BinaryIO]:
    """Yield a file to write to, which takes the place of `path` if the block succeeds."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def replace(path: Path, content: bytes) -> None:
    with replaced_whole(path) as file:
        file.write(content)
