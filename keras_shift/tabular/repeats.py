"""Noticing rows that a model has learned before, from what it keeps anyway, and nothing per row.

Two samples' means differ by chance. Means that agree far better than chance allows come from
largely the same rows, however those have been sorted or added to.
"""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from .. import disclosure
from ..data import Coding, Fragment
from ..models.fisher_model import FisherModel
from ..rehearsal import Moments, categories
from ..rehearsal.component import Component
from .history import Lesson

_FALSE_ALARMS = 1e-3
_RIDGE = 1.0  # on the correlations, whose weak directions would show only the means' rounding
_MOST_MEASURED = 1_000  # rows, for the correlations


def has_learned(
    model: FisherModel, coding: Coding, lessons: Sequence[Lesson], part: Fragment
) -> bool:
    """Whether a model with this coding and these lessons seems to have learned many such rows."""
    store = model.kept_for_rehearsal()
    if any(lesson.begins(part) for lesson in lessons):
        return True
    if part.x.ndim > 2 or model.held.cut.place or not isinstance(store, Moments):
        return False
    return overlaps(store, coding.scale(part.x), part.y)


def overlaps(moments: Moments, x: np.ndarray, y: np.ndarray) -> bool:
    """Whether many of these scaled rows of a table are among those that `moments` describe."""
    chances = []
    for label in {each.label for each in moments.components}:
        own = x[y == label] if moments.form.classes > 1 else x
        if len(own) >= disclosure.FEWEST_ROWS:
            chances.append(_chance([c for c in moments.components if c.label == label], own))
    return bool(chances) and stats.combine_pvalues(chances).pvalue < _FALSE_ALARMS


def _chance(components: Sequence[Component], x: np.ndarray) -> float:
    """How likely fresh rows are to be so like some run of `components`, in means and spreads.

    Each site adds its components after the others', so an earlier file is one such run.
    """
    x = categories.without_rare(x, categories.find_groups(x))  # as the moments were screened
    x = disclosure.without_rare_values(x).astype(float)
    middle = x.mean(0)
    has_more_values = ((x > x.min(0)) & (x < x.max(0))).any(0)  # or its square tells nothing new
    used = np.r_[np.ptp(x, axis=0) > 0, has_more_values]
    if not used.any():
        return 1.0
    x = np.c_[x, np.square(x - middle)][:, used]
    means = [np.r_[c.mean, np.square(c.mean - middle) + c.deviation**2][used] for c in components]
    centre, unit = x.mean(0), x.std(0, ddof=1)
    sample = (x[:: len(x) // _MOST_MEASURED + 1] - centre) / unit
    _, lengths, axes = np.linalg.svd(sample / np.sqrt(len(sample) - 1), full_matrices=False)
    variances = np.square(lengths)
    shares = variances / (variances + _RIDGE)

    pairs = zip(components, means, strict=True)
    table = [[c.rows, c.weight, *c.weight * (mean - centre) / unit] for c, mean in pairs]
    sums = np.cumsum([np.zeros(len(table[0])), *table], axis=0)
    first, last = np.triu_indices(len(sums), 1)
    rows, weights, gaps = np.split(sums[last] - sums[first], [1, 2], axis=1)
    gaps = gaps / weights / np.sqrt(1 / rows + 1 / len(disclosure.different_rows(x)[0]))
    distances = (np.square(gaps).sum(1) - np.square(gaps @ axes.T) @ shares) / _RIDGE
    # A sum of squares with these shares is nearly a scaled χ².
    scale = np.square(shares).sum() / shares.sum()
    chance = stats.chi2.cdf(distances.min() / scale, shares.sum() / scale)
    return float(np.clip(chance * len(distances), 1e-300, 1))
