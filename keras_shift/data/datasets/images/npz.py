"""NAME.npz in the data folder, which comes before every other provider."""

from pathlib import Path

from ....text import listing
from ...errors import DataError
from ...tables.dataset import Dataset
from ...tables.formats.npz import read_arrays
from .provider import Reader, Request, checked

_KEYS = ("x_train", "y_train", "x_test", "y_test")


def find(request: Request, class_names: tuple[str, ...]) -> Reader | None:
    """A reader for the dataset's .npz file, if there is one. Variants have none."""
    path = request.folder / f"{request.name}.npz"
    if request.variant or not path.is_file():
        return None
    return lambda: _read(path, class_names)


def advice(request: Request, name: str) -> str:
    """How to provide the dataset `name` as a file."""
    return f"save it as {request.folder / name}.npz, with the uint8 arrays {', '.join(_KEYS)}"


def _read(path: Path, class_names: tuple[str, ...]) -> Dataset:
    arrays = read_arrays(path)
    has_test = "x_test" in arrays or "y_test" in arrays
    if absent := [name for name in _KEYS[: 4 if has_test else 2] if name not in arrays]:
        raise DataError(f"{path} lacks {listing(absent)}. It has {listing(arrays)}.")
    if "class_names" in arrays:
        class_names = tuple(arrays["class_names"].astype(str).ravel().tolist())
    classes = len(class_names)
    x, y = checked(arrays["x_train"], arrays["y_train"], classes, f"{path}, training set")
    x_test = y_test = None
    if has_test:
        x_test, y_test = checked(arrays["x_test"], arrays["y_test"], classes, f"{path}, test set")
        if x_test.shape[1:] != x.shape[1:]:
            raise DataError(
                f"{path}: training images are {x.shape[1:]}, but test images {x_test.shape[1:]}."
            )
    return Dataset(path.stem, x, y, class_names=class_names, x_test=x_test, y_test=y_test)
