"""Cutting a dataset into fragments."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from ..text import counted, listing, quote, suggestion
from ..wording import option
from .datasets.geometry import permute, rotate
from .errors import DataError
from .tables.dataset import Dataset
from .tables.scaler import Scaler

Transform = Callable[[np.ndarray], np.ndarray]


class Fragment(tuple[np.ndarray, Any]):
    """An `(x, y)` tuple, as `fit_fragments` takes it, that knows where it came from.

    Attributes:
        name: The group's value, the angle, or the fragment's number.
        rows: The positions of its rows in the dataset.
        transform: The fragment's rotation or pixel order, as a function to apply to other images,
            such as the dataset's test set. `x` has had it already. Other splits change nothing.
    """

    name: str
    rows: np.ndarray
    transform: Transform

    @classmethod
    def _of(cls, x: np.ndarray, y: Any, name: str, rows: np.ndarray, transform: Transform) -> Self:
        made = cls((x, y))
        made.name, made.rows, made.transform = name, rows, transform
        return made

    @property
    def x(self) -> np.ndarray:
        """The inputs."""
        return self[0]

    @property
    def y(self) -> Any:
        """The labels, or `None` when the dataset has none."""
        return self[1]

    def split(
        self, validation: float = 0.06, test: float = 0.24, seed: int = 0
    ) -> tuple[Self, Self, Self]:
        """Divides the rows at random into training, validation and test rows.

        Classes keep their shares. Training always gets a row; the others get at least one each,
        test first, if they were asked for and rows remain.

        Args:
            validation: The share of rows for validation.
            test: The share of rows for testing.
            seed: Fixes the draw.
        """
        if not (validation >= 0 and test >= 0 and validation + test < 1):
            raise DataError(
                "validation and test must be shares that leave rows for training. "
                f"Received: validation={validation}, test={test}"
            )
        total = len(self.x)
        sizes = [total, 0, 0]
        for part, share in ((2, test), (1, validation)):
            if share and sizes[0] > 1:
                sizes[part] = min(max(round(share * total), 1), sizes[0] - 1)
                sizes[0] -= sizes[part]
        train, held, tested = (
            self._of(self.x[at], _take(self.y, at), self.name, self.rows[at], self.transform)
            for at in _deal(self.y, sizes, np.random.default_rng(seed))
        )
        return train, held, tested

    def __repr__(self) -> str:
        return f"<Fragment {self.name!r}: x {self.x.shape}>"


class _Cut(NamedTuple):
    rows: np.ndarray
    name: str | None = None
    transform: Transform = np.asarray


def fragment(
    dataset: Dataset, split: str | None = None, count: int = 5, *, seed: int = 0
) -> list[Fragment]:
    """Cuts a dataset into fragments. Every row lands in exactly one.

    Args:
        dataset: What `load` returned.
        split: How to cut. The default is `"column"` if the dataset has groups, else `"shifted"`.

            - `"random"`: at random, with the classes in equal shares.
            - `"order"`: in the order of the file.
            - `"column"`: one fragment for each value of the `by` column; `count` is not used.
            - `"shifted"`: along the first principal component of the scaled inputs.
            - `"rotated"`: at random, each fragment's images turned further, from 0° to 90°.
            - `"permuted"`: at random, each fragment with a pixel order of its own.
        count: The number of fragments. Their sizes differ by one row at most.
        seed: Fixes the random splits and the pixel orders.

    Example:
        >>> from keras_shift.data import load
        >>> [len(x) for x, y in fragment(load("pima"), "shifted", 3)]
        [256, 256, 256]
    """
    if split is None:
        split = "shifted" if dataset.groups is None else "column"
    if split not in _SPLITS:
        raise DataError(
            f"split must be one of {listing(SPLITS)}. "
            f"Received: {quote(split)}.{suggestion(str(split), SPLITS)}"
        )
    if split in ("rotated", "permuted") and not dataset.is_image:
        raise DataError(
            f"The {split} split is for images, and {quote(dataset.name)} holds none. "
            f"Try {option('split', 'shifted')}."
        )
    total = len(dataset.x)
    if split != "column" and not (isinstance(count, int | np.integer) and 1 <= count <= total):
        raise DataError(
            f"{quote(dataset.name)} has {counted(total, 'row')}, so the number of fragments "
            f"({option('count')}) must be a whole number from 1 to {total:,}. Received: {count!r}"
        )
    cuts = _SPLITS[split](dataset, count, np.random.default_rng(seed))
    return [
        Fragment._of(
            transform(dataset.x[rows]), _take(dataset.y, rows), name or str(number), rows, transform
        )
        for number, (rows, name, transform) in enumerate(cuts, 1)
    ]


def _random(dataset: Dataset, count: int, rng: np.random.Generator) -> list[_Cut]:
    size, extra = divmod(len(dataset.x), count)
    sizes = [size + (number < extra) for number in range(count)]
    return [_Cut(rows) for rows in _deal(dataset.y, sizes, rng)]


def _order(dataset: Dataset, count: int, rng: np.random.Generator) -> list[_Cut]:
    return [_Cut(rows) for rows in np.array_split(np.arange(len(dataset.x)), count)]


def _column(dataset: Dataset, count: int, rng: np.random.Generator) -> list[_Cut]:
    if dataset.groups is None:
        raise DataError(f"The column split needs a column. Name it with {option('by', 'NAME')}.")
    order = np.argsort(dataset.groups, kind="stable")
    groups, starts = np.unique(dataset.groups[order], return_index=True)
    return [
        _Cut(rows, dataset.group_names[group] if dataset.group_names else str(group))
        for group, rows in zip(groups, np.split(order, starts[1:]), strict=True)
    ]


def _shifted(dataset: Dataset, count: int, rng: np.random.Generator) -> list[_Cut]:
    order = np.argsort(_first_component(dataset), kind="stable")
    return [_Cut(np.sort(rows)) for rows in np.array_split(order, count)]


def _rotated(dataset: Dataset, count: int, rng: np.random.Generator) -> list[_Cut]:
    return [
        _Cut(cut.rows, f"{degrees:.4g}°", partial(rotate, degrees=degrees))
        for cut, degrees in zip(
            _random(dataset, count, rng), np.linspace(0, 90, count), strict=True
        )
    ]


def _permuted(dataset: Dataset, count: int, rng: np.random.Generator) -> list[_Cut]:
    pixels = dataset.x.shape[1] * dataset.x.shape[2]
    return [
        _Cut(cut.rows, transform=partial(permute, order=rng.permutation(pixels)))
        for cut in _random(dataset, count, rng)
    ]


_SPLITS = {
    "random": _random,
    "order": _order,
    "column": _column,
    "shifted": _shifted,
    "rotated": _rotated,
    "permuted": _permuted,
}
SPLITS = tuple(_SPLITS)


def _take(y: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    return None if y is None else y[rows]


def _deal(y: np.ndarray | None, sizes: list[int], rng: np.random.Generator) -> list[np.ndarray]:
    """Deals rows, lined up by label, to parts that take turns in proportion to their sizes."""
    order = rng.permutation(sum(sizes))
    if y is not None and y.ndim == 1 and len(y):
        if y.dtype.kind == "f":  # lined up by their exact values, rows would ignore the seed
            y = np.digitize(y, np.quantile(y, [0.2, 0.4, 0.6, 0.8]))
        order = order[np.argsort(y[order], kind="stable")]
    turns = np.concatenate([(np.arange(size) + 0.5) / max(size, 1) for size in sizes])
    dealt = np.empty_like(order)
    dealt[np.argsort(turns, kind="stable")] = order
    return [np.sort(dealt[a:b]) for a, b in itertools.pairwise(np.cumsum([0, *sizes]))]


def _first_component(dataset: Dataset) -> np.ndarray:
    """Each row's score on the first principal component, whose largest loading is positive."""
    from scipy.sparse.linalg import svds

    x = dataset.x.reshape(len(dataset.x), -1)
    z = x.astype(np.float32) if dataset.is_image else Scaler(False, exact=True).fit_transform(x)
    z -= z.mean(axis=0)
    if not z.any():
        return np.zeros(len(z))
    if z.shape[1] <= 512:
        axis = np.linalg.eigh((z.T @ z).astype(float))[1][:, -1]
    else:
        axis = svds(z, k=1, v0=np.random.default_rng(0).normal(size=min(z.shape)))[2][0]
    return z @ (axis * np.sign(axis[np.abs(axis).round(4).argmax()])).astype(np.float32)
