"""Folders of pictures: `file`, `CLASS/file` or `SITE/CLASS/file`."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ....text import counted, quote
from ....wording import option
from ...errors import DataError
from .. import limits
from ..options import Options
from ..table import Cells, Table, fold, tidy

_EXTENSIONS = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_LITTER = ("thumbs.db", "desktop.ini", "__macosx")
_LEVELS = ("site", "class")
_LONGEST_SIDE = 128
_ORIENTATION = 0x0112  # EXIF's tag; its values from 5 up turn the picture on its side
_VALUES_IN_A_PART = 2**24

Shape = tuple[int, ...]


def read(folder: Path, options: Options, *, in_parts: bool = False) -> Iterator[Table]:
    """The pictures as a block, with the columns `class`, `site` and, if it is asked for, `file`."""
    notes: list[str] = []
    files = _pictures(folder, notes)
    shape = options.shape or _common_shape(folder, files, options.image_size, notes)
    if len(shape) != 3 or shape[2] not in (1, 3):
        raise DataError(f"{folder} holds pictures, but the coding is for inputs of shape {shape}.")
    size = max(_VALUES_IN_A_PART // int(np.prod(shape)), 1) if in_parts else len(files)
    if size * int(np.prod(shape)) > limits.VALUES:
        raise DataError(
            f"{folder} is too large: {len(files):,} pictures of shape {shape} pass the limit of "
            f"{limits.VALUES:,} values. Give a smaller size, as in {option('image_size', 32)}."
        )
    for start in range(0, len(files), size):
        yield _table(folder, files[start : start + size], shape, options, notes)
        notes = []


def has_pictures(folder: Path) -> bool:
    """Whether there is a picture at a depth where `read` would take one."""
    paths = (path for depth in range(len(_LEVELS) + 1) for path in folder.glob("*/" * depth + "*"))
    return any(path.suffix.lower() in _EXTENSIONS for path in paths)


def _table(
    folder: Path, files: list[Path], shape: Shape, options: Options, notes: list[str]
) -> Table:
    depth = len(files[0].parts) - 1
    levels = _LEVELS[len(_LEVELS) - depth :]
    texts = {name: [file.parts[at] for file in files] for at, name in enumerate(levels)}
    if "file" in map(fold, options.keep):
        texts["file"] = [file.as_posix() for file in files]
    block = np.empty((len(files), *shape), np.float32)
    for row, file in enumerate(files):
        block[row] = _pixels(folder / file, shape)
    return Table(
        str(folder),
        [
            Cells(name, pa.array([t.encode(errors="replace") for t in text], pa.large_string()))
            for name, text in texts.items()
        ],
        lambda row: str(folder / files[row]),
        outputs=list(levels[-1:]),
        groups="site" if depth == 2 else None,
        block=block,
        notes=notes,
    )


def _pictures(folder: Path, notes: list[str]) -> list[Path]:
    """The pictures' paths within the folder, sorted. All lie equally deep."""

    def refuse(error: OSError) -> None:
        raise DataError(f"{error.filename} cannot be read: {error.strerror}.")

    files: list[Path] = []
    others: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        inside = Path(parent).relative_to(folder)
        folders[:] = [] if len(inside.parts) > len(_LEVELS) else sorted(filter(_is_meant, folders))
        for name in sorted(filter(_is_meant, names)):
            (files if name.lower().endswith(_EXTENSIONS) else others).append(inside / name)
    if not files:
        raise DataError(
            f"{folder} is a folder with no pictures. Name a file in it, or lay pictures out as "
            "CLASS/file or SITE/CLASS/file."
        )
    usual = Counter(len(file.parts) for file in files).most_common(1)[0][0]
    for file in files:
        if len(file.parts) != usual or usual > len(_LEVELS) + 1:
            raise DataError(
                f"{folder / file} is out of place. Lay all pictures out as CLASS/file, or all as "
                "SITE/CLASS/file."
            )
    if others:
        notes.append(
            f"Skipped {counted(len(others), 'file')} of other types than pictures, such as "
            f"{quote(others[0].as_posix())}."
        )
    if usual == 3 and "train" in {fold(tidy(file.parts[0])) for file in files}:
        notes.append(
            "The top folders were read as sites. To keep test pictures out of training, name "
            "the folder 'train' itself."
        )
    return files


def _is_meant(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _LITTER


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    from PIL import Image

    try:
        with Image.open(path, formats=_FORMATS) as picture:
            yield picture
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"{path} cannot be read as a picture ({error}). Remove it.") from None


def _common_shape(folder: Path, files: list[Path], side: int | None, notes: list[str]) -> Shape:
    """The commonest size, reduced if it is large, in colour unless every picture is grey."""
    sizes: Counter[tuple[int, int]] = Counter()
    channels = 1
    for file in files:
        with _opened(folder / file) as picture:
            is_turned = picture.format != "PNG" and picture.getexif().get(_ORIENTATION, 1) > 4
            sizes[picture.size if is_turned else picture.size[::-1]] += 1
            if picture.mode.partition(";")[0] not in ("1", "L", "LA", "I", "F"):
                channels = 3
    if side:
        return side, side, channels
    commonest = sizes.most_common(1)[0][0]
    factor = min(_LONGEST_SIDE / max(commonest), 1)
    height, width = (max(round(length * factor), 1) for length in commonest)
    if resized := len(files) - sizes[height, width]:
        notes.append(
            f"Resized {counted(resized, 'picture')} to a height of {height} and a width of "
            f"{width}. {option('image_size')} picks another size."
        )
    return height, width, channels


def _pixels(path: Path, shape: Shape) -> np.ndarray:
    """A picture from 0 to 1, upright, on white where it is transparent, and stretched to shape."""
    from PIL import Image, ImageOps

    with _opened(path) as stored:
        picture, white = ImageOps.exif_transpose(stored), 255
        if picture.mode[0] in "IF":  # converting these to bytes would clip them
            picture, white = picture.convert("F"), 65535 if picture.mode[0] == "I" else 1
        else:
            if picture.has_transparency_data:
                ground = Image.new("RGBA", picture.size, "white")
                picture = Image.alpha_composite(ground, picture.convert("RGBA"))
            picture = picture.convert("L" if shape[2] == 1 else "RGB")
        picture = picture.resize((shape[1], shape[0]), Image.Resampling.BICUBIC)
        pixels = np.asarray(picture, np.float32).reshape(*shape[:2], -1) / white
        if not np.isfinite(pixels).all():
            raise ValueError("it holds NaN or infinity")
        return pixels
