"""The KEEL sets that come with the package."""

from pathlib import Path


def keel_names() -> tuple[str, ...]:
    """The names of the embedded KEEL sets, each a binary classification task.

    Example:
        >>> keel_names()[:2]
        ('appendicitis', 'australian')
    """
    return tuple(sorted(file.name.removesuffix(".dat.gz") for file in _folder().glob("*.dat.gz")))


def keel_path(name: str) -> Path:
    return _folder() / f"{name}.dat.gz"


def _folder() -> Path:
    """Inside the package once it is installed, and beside it in a checkout."""
    package = Path(__file__).parents[2]
    installed = package / "keel_data"
    return installed if installed.is_dir() else package.parent / "keel_data"
