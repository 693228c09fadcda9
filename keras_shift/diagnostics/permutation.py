"""Permutation tests of whether fragments come from one distribution."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from ..arguments import check_count
from ..weighting.kernel import Basis, median_gamma, subsample
from ..weighting.parameters import generator
from .fragment_inputs import FragmentInputs

_LANDMARKS = 96
_BANDWIDTHS = (1, 5)  # multiples of the median heuristic's γ


@dataclass(frozen=True)
class FeatureShift:
    """How one feature differs between fragments.

    Attributes:
        name: The feature. "NAME (missing)" is whether NAME has no value.
        distance: The largest Kolmogorov-Smirnov distance between two fragments, from 0 to 1.
        mean_shift: The gap between the two fragments whose means differ most, the later minus the
            earlier, in standard deviations of all rows.
        p_value: For a change in location or spread, adjusted for looking at every feature.
    """

    name: str
    distance: float
    mean_shift: float
    p_value: float


@dataclass(frozen=True)
class ShiftTest:
    """The result of a permutation test.

    Attributes:
        p_value: The chance of so large a difference without shift. At least 1 / (permutations + 1).
        statistic: The squared maximum mean discrepancy between the fragments and their pool.
        rows: The number of rows tested.
        features: Every feature, with those whose ranks moved most first.
    """

    p_value: float
    statistic: float
    rows: int
    features: tuple[FeatureShift, ...] = field(repr=False)


def shift_test(
    x_a: Any,
    x_b: Any,
    *,
    feature_names: Sequence[str] | None = None,
    permutations: int = 999,
    max_rows: int = 4000,
    random_state: Any = 0,
) -> ShiftTest:
    """Test whether two samples come from one distribution, and rank the features that moved.

    The test looks at a kernel discrepancy, which sees joint changes, and at the single feature that
    moved most. Shuffling rows between the samples calibrates the two together. It assumes only that
    rows are independent, which repeated measurements of one subject are not.

    Args:
        x_a: An array of any rank, or a DataFrame. It may have missing values.
        x_b: Another, with the same columns.
        feature_names: Names for the columns of arrays.
        permutations: The number of shuffles.
        max_rows: Larger inputs are subsampled to this many rows in all. More find smaller shifts.
        random_state: A seed or a NumPy generator.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> before, after = rng.normal(size=(200, 3)), rng.normal([0, 0, 1], size=(200, 3))
        >>> result = shift_test(before, after, feature_names=["age", "dose", "pulse"])
        >>> result.p_value, result.features[0].name
        (0.001, 'pulse')
    """
    fragments = FragmentInputs({"x_a": x_a, "x_b": x_b}, feature_names)
    return Pool(fragments, permutations, max_rows, generator(random_state)).test()


class Pool:
    """The rows of all fragments as scores, whose sums by fragment are the test statistics."""

    def __init__(
        self, fragments: FragmentInputs, permutations: int, max_rows: int, rng: np.random.Generator
    ) -> None:
        check_count("permutations", permutations)
        check_count("max_rows", max_rows)
        self._permutations, self._rng = permutations, rng
        limit = _fair_share(fragments.sizes, max_rows)
        self._rows = [np.sort(subsample(np.arange(n), limit, rng)) for n in fragments.sizes]
        self._sizes = np.array([len(rows) for rows in self._rows])
        self._owner = np.repeat(np.arange(len(self._sizes)), self._sizes)

        x = np.vstack([fragments.matrix(i, rows) for i, rows in enumerate(self._rows)])
        gaps = np.flatnonzero(np.isnan(x).any(axis=0))
        names = fragments.feature_names
        self._names = names + [f"{names[i]} (missing)" for i in gaps]
        x = np.hstack([x, np.isnan(x[:, gaps])])
        # Ranks make the test blind to each feature's scale and safe from its outliers.
        ranks, self._distances = _ranks_and_distances(x, self._owner, len(self._sizes))
        self._mean_shifts = _mean_shifts(x, self._sizes)
        self._marginal = np.hstack([ranks, np.where(np.isnan(x), 1 / 12, np.square(ranks))])
        ranks = ranks.astype(float)
        centres = subsample(ranks, _LANDMARKS, rng)
        unit = median_gamma(centres)
        self._joint = [Basis.nystrom(centres, unit * factor)(ranks) for factor in _BANDWIDTHS]

    def test(self, classes: Sequence[np.ndarray] | None = None) -> ShiftTest:
        """Test for shift; or, given each fragment's class indices, for shift within the classes."""
        strata = np.zeros_like(self._owner)
        if classes is not None:
            strata = np.concatenate([y[rows] for y, rows in zip(classes, self._rows, strict=True)])
        members = [np.flatnonzero(strata == value) for value in np.unique(strata)]

        scores = np.hstack([*self._joint, self._marginal], dtype=np.float32)
        owners = np.tile(self._owner, (self._permutations + 1, 1))  # row 0 stays as observed
        for rows in members:
            scores[rows] -= scores[rows].mean(axis=0, dtype=float)
            owners[1:, rows] = self._rng.permuted(owners[1:, rows], axis=1)
        wide_end, joint_end = np.cumsum([part.shape[1] for part in self._joint])
        spread = scores[:, joint_end:].std(axis=0)
        scores[:, joint_end:] /= np.where(spread > 1e-6, spread, np.inf)

        between = _between_fragments(scores, owners, self._sizes)
        wide, narrow, location, scale = np.split(
            between, [wide_end, joint_end, joint_end + len(self._names)], axis=1
        )
        by_feature = np.maximum(location, scale)
        largest = by_feature.max(axis=1)
        views = np.stack([wide.sum(axis=1), narrow.sum(axis=1), np.sqrt(largest)])
        # Observed and shuffled values are standardised alike, so the p-value stays exact.
        views = (views - views.mean(axis=1)[:, None]) / (views.std(axis=1)[:, None] + 1e-3)
        combined = views.max(axis=0)

        p_values = p_value(largest, by_feature[0])
        order = np.argsort(-by_feature[0], kind="stable")
        features = tuple(
            FeatureShift(
                self._names[i],
                float(self._distances[i]),
                float(self._mean_shifts[i]),
                float(p_values[i]),
            )
            for i in order
        )
        count = len(scores)
        overall = float(p_value(combined, combined[0]))
        return ShiftTest(overall, float(wide[0].sum() / count), count, features)


def p_value(values: np.ndarray, observed: Any) -> np.ndarray:
    """The share of `values`, the observed one among them, that reach `observed` up to rounding."""
    below = np.searchsorted(np.sort(values), observed - 1e-4 * (1 + np.abs(observed)))
    return (len(values) - below) / len(values)


def _fair_share(sizes: Sequence[int], total: int) -> int:
    """The most rows to take from any one fragment, given what the small ones leave over."""
    for taken, size in enumerate(sorted(sizes)):
        share = total // (len(sizes) - taken)
        if size > share:
            return max(share, 2)
        total -= size
    return max(sizes)


def _between_fragments(scores: np.ndarray, owners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Σₖ (sum of a score over fragment k)² / nₖ, for each assignment of rows and each score."""
    count, n = len(sizes), len(scores)
    result = np.empty((len(owners), scores.shape[1]))
    step = max(1, 512 // count)
    for start in range(0, len(owners), step):
        part = owners[start : start + step]
        if count <= 16:
            member = (part[:, None, :] == np.arange(count)[:, None]).reshape(-1, n)
            sums = member.astype(np.float32) @ scores
        else:
            slots = (part + count * np.arange(len(part))[:, None]).ravel()
            entries = np.ones(part.size, np.float32), (slots, np.tile(np.arange(n), len(part)))
            sums = sparse.csr_array(entries, shape=(count * len(part), n)) @ scores
        result[start : start + step] = (1 / sizes) @ np.square(sums).reshape(len(part), count, -1)
    return result


def _ranks_and_distances(
    x: np.ndarray, owner: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Ranks from −½ to ½, with 0 for a missing value; and each column's largest KS distance."""
    ranks, distances = np.zeros(x.shape[::-1], np.float32), np.zeros(x.shape[1])
    for i, column in enumerate(np.ascontiguousarray(x.T)):
        present = ~np.isnan(column)
        _, level, ties = np.unique(column[present], return_inverse=True, return_counts=True)
        if len(ties) < 2:
            continue
        ranks[i, present] = ((np.cumsum(ties) - ties / 2) / len(level) - 0.5)[level]
        table = np.bincount(owner[present] * len(ties) + level, minlength=count * len(ties))
        cumulative = table.reshape(count, -1).cumsum(axis=1)
        cumulative = cumulative[cumulative[:, -1] > 0]
        distances[i] = np.ptp(cumulative / cumulative[:, -1:], axis=0).max()
    return ranks.T, distances


def _mean_shifts(x: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    present = ~np.isnan(x)
    x = np.where(present, x - np.fmax.reduce(x), 0)
    rows = np.maximum(present.sum(axis=0), 1)
    x -= present * (x.sum(axis=0) / rows)
    spread = np.sqrt(np.square(x).sum(axis=0) / rows)
    starts = np.cumsum(sizes) - sizes
    counts = np.add.reduceat(present, starts, dtype=int)
    means = np.add.reduceat(x, starts) / np.maximum(counts, 1)  # the overall mean if all missing
    sign = np.sign(means.argmax(axis=0) - means.argmin(axis=0))
    return sign * np.ptp(means, axis=0) / np.where(spread > 0, spread, np.inf)
