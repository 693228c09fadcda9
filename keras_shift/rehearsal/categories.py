"""Columns that take two values, and runs of them that code one category.

A *group* is a set of such columns of which at most one is on in a row. An array of groups gives
each column its group's number, or −1 if it is continuous.
"""

import numpy as np

from .. import disclosure
from .store import apportioned

_TOLERANCE = 1e-4  # of shares that add up to 1


def find_groups(x: np.ndarray) -> np.ndarray:
    """The groups of the rows `x`. Constant columns, such as an unseen category, are passed over."""
    low, high = x.min(0), x.max(0)
    is_on = x == high
    columns = np.flatnonzero((is_on | (x == low)).all(0) & (low < high))
    groups = np.full(x.shape[1], -1)
    # A run that is on in every row is surely one category, so find those first.
    for must_be_whole in (True, False):
        start = 0
        while start < len(columns):
            taken, stop = np.zeros(len(x), bool), start
            while stop < len(columns) and groups[columns[stop]] < 0:
                if (taken & is_on[:, columns[stop]]).any():
                    break
                taken, stop = taken | is_on[:, columns[stop]], stop + 1
            if stop > start and (taken.all() or not must_be_whole):
                groups[columns[start:stop]], start = columns[start], stop
            else:
                start += 1
    return groups


def without_rare(x: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """`x` with no rare category. Having none of a group's categories counts as one of them."""
    x = x.copy()
    for members in _members(groups):
        low, high = x[:, members].min(0), x[:, members].max(0)
        is_on = x[:, members] > low
        codes = disclosure.without_rare_categories(is_on.any(1) * (1 + is_on.argmax(1)))
        x[:, members] = np.where(codes[:, None] == 1 + np.arange(len(members)), high, low)
    return x


def rounded(on_share: np.ndarray, groups: np.ndarray, rows: float) -> np.ndarray:
    """The shares in which the groups' columns are on, rounded. 0 for the other columns."""
    result = np.zeros(len(groups))
    for members in _members(groups, fewest=1):
        result[members] = disclosure.rounded_shares(on_share[members], rows)
    return result


def count_whole(on_share: np.ndarray, groups: np.ndarray) -> int:
    """The number of groups of which every row has a category."""
    return sum(on_share[members].sum() > 1 - _TOLERANCE for members in _members(groups))


def joined_groups(first: np.ndarray, second: np.ndarray, on_share: np.ndarray) -> np.ndarray:
    """The groups of two sets of rows together.

    `on_share` is the share of all rows in which a column is on, and NaN unless it has two values.
    """
    columns = np.flatnonzero(~np.isnan(on_share))
    groups = np.full(len(first), -1)
    groups[columns] = columns
    for known in (first, second):
        for members in _members(np.where(groups < 0, -1, known)):
            united = np.isin(groups, groups[members])
            if on_share[united].sum() <= 1 + _TOLERANCE:
                groups[united] = groups[united].min()
    # Categories that each set had alone: neighbours whose shares add up to the whole.
    parts, start = _members(groups, fewest=1), 0
    while start < len(parts):
        totals = np.cumsum([on_share[part].sum() for part in parts[start : start + 256]])
        stop = start + int(np.searchsorted(totals, 1 - _TOLERANCE)) + 1
        if stop - start <= len(totals) and totals[stop - start - 1] <= 1 + _TOLERANCE:
            groups[np.concatenate(parts[start:stop])], start = parts[start][0], stop
        else:
            start += 1
    return groups


def chosen(
    scores: np.ndarray, on_share: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Which columns are on. Each is on in its share of the rows: those where it scores highest."""
    is_on = np.zeros(scores.shape, bool)
    for members in _members(groups, fewest=1):
        members = members[np.argsort(on_share[members], kind="stable")]
        rest = 1 - on_share[members].sum()
        counts = apportioned(
            np.append(on_share[members], rest * (rest > _TOLERANCE)), len(scores), rng
        )
        free = np.arange(len(scores))
        for column, count in zip(members, counts, strict=False):
            free = free[np.argsort(-scores[free, column], kind="stable")]
            is_on[free[:count], column], free = True, free[count:]
    return is_on


def _members(groups: np.ndarray, fewest: int = 2) -> list[np.ndarray]:
    """The columns of each group that has at least `fewest`."""
    columns = np.flatnonzero(groups >= 0)
    columns = columns[np.argsort(groups[columns], kind="stable")]
    parts = np.split(columns, np.flatnonzero(np.diff(groups[columns])) + 1)
    return [part for part in parts if len(part) >= fewest]
