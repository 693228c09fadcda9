"""Tell whether fragments differ in their inputs, in their class shares, or not at all."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from ..weighting.columns import level_text
from ..weighting.parameters import generator, require_number
from .divergence import divergences
from .fragment_inputs import read
from .permutation import Pool, ShiftTest, p_value


@dataclass(frozen=True, eq=False)
class ClassShareTest:
    """A permutation test, on Pearson's χ², of whether all fragments have the same class shares.

    Attributes:
        p_value: The chance of so large a difference without shift.
        classes: The labels that occur, sorted.
        shares: Each class's share of each fragment, of shape (fragments, classes).
    """

    p_value: float
    classes: tuple[Any, ...]
    shares: np.ndarray


@dataclass(frozen=True, eq=False)
class ShiftReport:
    """What `diagnose_shift` found. Without labels, the two tests that need them are None.

    Attributes:
        kl: The `kl_matrix` of the fragments.
        inputs: Whether the inputs differ. A change in class shares alone moves them too.
        inputs_within_classes: Whether they differ by more than the class shares explain.
        class_shares: Whether the class shares differ.
        level: The chance that `kind` reports a shift where there is none.
    """

    kl: np.ndarray
    inputs: ShiftTest
    inputs_within_classes: ShiftTest | None
    class_shares: ClassShareTest | None
    level: float

    @property
    def kind(self) -> str:
        """One of "none", "inputs", "class shares" and "both". Two tests get `level` / 2 each."""
        if self.inputs_within_classes is None or self.class_shares is None:
            return "inputs" if self.inputs.p_value <= self.level else "none"
        shares_moved = self.class_shares.p_value <= self.level / 2
        if self.inputs_within_classes.p_value <= self.level / 2:
            return "both" if shares_moved else "inputs"
        return "class shares" if shares_moved else "none"

    @property
    def summary(self) -> str:
        """The finding, in words."""
        if self.inputs_within_classes is None or self.class_shares is None:
            finding = "No shift was found in" if self.kind == "none" else "There is a shift in"
            return f"{finding} the inputs (p = {self.inputs.p_value:.2g})."
        inputs = f"the inputs within each class (p = {self.inputs_within_classes.p_value:.2g})"
        shares = f"the class shares (p = {self.class_shares.p_value:.2g})"
        return {
            "none": f"No clear shift was found in {inputs} or in {shares}.",
            "inputs": f"There is a shift in {inputs}, and no clear one in {shares}.",
            "class shares": f"There is a shift in {shares}, and no clear one in {inputs}.",
            "both": f"There is a shift both in {inputs} and in {shares}.",
        }[self.kind]


def diagnose_shift(
    fragments: Iterable[Any],
    *,
    feature_names: Sequence[str] | None = None,
    level: float = 0.05,
    permutations: int = 999,
    max_rows: int = 4000,
    random_state: Any = 0,
) -> ShiftReport:
    """Measure and test the shift between fragments, and tell what kind it is.

    This extends `shift_test` to any number of fragments. With labels, it repeats the test with rows
    shuffled only within their class, which a change in class shares cannot trigger.

    Args:
        fragments: Two or more arrays or DataFrames, or `(x, y)` pairs whose `y` holds class labels,
            plain or one-hot. For regression, pass `x` alone.
        feature_names: Names for the columns of arrays.
        level: The false-alarm rate of the report's `kind`.
        permutations: The number of shuffles in each test.
        max_rows: The tests of the inputs subsample to this many rows in all.
        random_state: A seed or a NumPy generator.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> labels = [rng.random(300) < share for share in (0.2, 0.7)]
        >>> diagnose_shift([(rng.normal(2 * y), y) for y in labels]).kind
        'class shares'
    """
    require_number("level", level, "between 0 and 1", lambda v: 0 < v < 1)
    inputs, labels = read(fragments, feature_names)
    rng = generator(random_state)
    pool = Pool(inputs, permutations, max_rows, rng)
    is_labelled = any(y is not None for y in labels)
    if (permutations + 1) * level < 1 + is_labelled:
        raise ValueError(
            f"{permutations} permutations can never find a shift at level {level}. "
            f"Use at least {int(np.ceil((1 + is_labelled) / level)) - 1}."
        )
    if not is_labelled:
        return ShiftReport(divergences(inputs), pool.test(), None, None, level)
    classes, indices = _class_indices(labels, inputs.sizes)
    shares = _test_shares(classes, indices, permutations, rng)
    return ShiftReport(divergences(inputs), pool.test(), pool.test(indices), shares, level)


def _class_indices(labels: list[Any], sizes: list[int]) -> tuple[np.ndarray, list[np.ndarray]]:
    vectors = []
    for i, (y, size) in enumerate(zip(labels, sizes, strict=True)):
        y = np.asarray(y)
        if y.ndim == 2 and y.shape[1] == 1:
            y = y[:, 0]
        elif y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
            y = y.argmax(axis=1)
        if y.shape != (size,) or (y.dtype.kind == "f" and (y != np.round(y)).any()):
            raise ValueError(
                f"`fragments[{i}]` must have one class label for each of its {size} rows. For "
                "regression or unlabelled data, pass each fragment's `x` alone."
            )
        vectors.append(y)
    if any(y.dtype.kind in "OU" for y in vectors):
        vectors = [np.array([level_text(label) for label in y.tolist()]) for y in vectors]
    classes, indices = np.unique(np.concatenate(vectors), return_inverse=True)
    return classes, np.split(indices, np.cumsum(sizes)[:-1])


def _test_shares(
    classes: np.ndarray, indices: list[np.ndarray], permutations: int, rng: np.random.Generator
) -> ClassShareTest:
    table = np.array([np.bincount(y, minlength=len(classes)) for y in indices])
    sizes, totals = table.sum(axis=1), table.sum(axis=0)
    expected = np.outer(sizes, totals) / sizes.sum()
    tables = [table]
    if len(classes) > 1:  # shuffling the labels draws a table with the same margins
        tables += list(stats.random_table.rvs(sizes, totals, size=permutations, random_state=rng))
    chi_square = np.array([np.sum((counts - expected) ** 2 / expected) for counts in tables])
    p = float(p_value(chi_square, chi_square[0]))
    return ClassShareTest(p, tuple(classes.tolist()), table / sizes[:, None])
