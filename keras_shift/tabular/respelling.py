"""Telling a site's new classes from known ones under other names, such as sick for ill.

Where the names leave that open, the rows decide: a class that is new does not look like an old one.
"""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..data import Coding, DataError, Dataset
from ..data.tables.cells.matching import match_names, respelling
from ..disclosure import FEWEST_ROWS, without_rare_values
from ..rehearsal import Moments, Store

_SAMPLE = 5_000  # rows, which show what a site's classes look like
_ALIKE = 0.7  # in deviations: classes that are no further apart overlap nearly whole
_INPUT_DRIFT = 0.15  # and by which each input of one class may differ between sites
_SITE_SHIFT = 1.5  # deviations in the average input, by which all of a site's classes may move


class Look(NamedTuple):
    """A class's number of rows, and their inputs' means and deviations."""

    rows: float
    mean: np.ndarray
    deviation: np.ndarray


Looks = Mapping[int, Look]


def of_rows(x: np.ndarray, y: np.ndarray) -> Looks:
    """The look of each class that has enough rows."""
    labels = np.flatnonzero(np.bincount(y) >= FEWEST_ROWS).tolist()
    parts = ((k, without_rare_values(x[y == k].reshape((y == k).sum(), -1))) for k in labels)
    return {label: Look(len(z), z.mean(0), z.std(0)) for label, z in parts}


def of_store(store: Store | None) -> Looks:
    """The look of each class that a model has moments of."""
    components = store.components if isinstance(store, Moments) else ()
    looks = {}
    for label in {each.label for each in components} - {-1}:
        own = [each for each in components if each.label == label]
        rows = np.array([each.rows for each in own])
        mean = np.average([each.mean for each in own], 0, rows)
        variance = np.average([c.deviation**2 + (c.mean - mean) ** 2 for c in own], 0, rows)
        looks[label] = Look(rows.sum(), mean, np.sqrt(variance))
    return looks


def refuse_in(
    dataset: Dataset, known: int, inputs_of: Callable[[np.ndarray], np.ndarray], looks: Looks
) -> None:
    """Raises `DataError` if the classes after the first `known` are those by other names."""
    if len(names := dataset.class_names) > known and looks:
        sample = dataset.take(np.arange(0, len(dataset.x), len(dataset.x) // _SAMPLE + 1))
        site = of_rows(inputs_of(sample.x), np.asarray(sample.y))
        refuse_twins(dataset.name, names, site, looks, range(known, len(names)))


def refuse_twins(
    who: str, names: Sequence[str], site: Looks, known: Looks, new: Collection[int], where: str = ""
) -> None:
    """Raises `DataError` if the site has `new` classes, and yet each looks like a known one."""
    if set(site) & set(new) and len(site) <= len(known) and (twins := _twins(site, known)):
        found, old = ([names[label] for label in side] for side in (twins, twins.values()))
        raise DataError(f"{who}: to judge by their rows, {respelling(found, old, where)}")


def refuse_at_merge(
    codings: Mapping[str, Coding], joint: Sequence[str], looks: Sequence[Looks]
) -> None:
    """The same for each two models, whose `looks` are by their classes' places among `joint`."""
    models = zip(codings.items(), looks, strict=True)
    for ((other, coding), known), ((who, _), site) in itertools.permutations(models, 2):
        named = match_names(coding.class_names, joint, keep_case=coding.keep_case)
        new = set(site) - set(named)
        refuse_twins(who, joint, site, known, new, f" {other}")


def _twins(site: Looks, known: Looks) -> dict[int, int]:
    """For each of the site's classes, the known one that it looks like. Empty if one has none."""
    looks = [*site.values(), *known.values()]
    if len({look.mean.shape for look in looks}) > 1:
        return {}
    variance = np.mean([np.square(look.deviation) for look in looks], axis=0)
    unit = np.sqrt(variance + 0.1 * variance.mean() + 1e-12)
    points = np.array([[look.mean / unit, look.deviation / unit / 2] for look in looks])
    ours, theirs = np.split(points.reshape(len(looks), -1), [len(site)])
    matched = linear_sum_assignment(_squared_distances(ours, theirs))[1]

    # Chance alone sets two samples of one class this far apart, squared, give or take `doubt`.
    each = 1 / np.array([look.rows for look in looks])
    share, inputs = (each[: len(site)] + each[len(site) :][matched]).max(), (variance > 0).sum()
    chance, doubt = 1.25 * inputs * share, 3 * np.sqrt(2.5 * inputs) * share
    others = _squared_distances(theirs, theirs) + np.diag(np.full(len(theirs), np.inf))
    nearest = others[matched].min() - chance
    is_whole_swap = len(site) == len(known) > 1 and not set(site) & set(known)
    if not (is_whole_swap or 4 * doubt < nearest < np.inf):
        return {}

    apart = ours - theirs[matched]
    shift = apart.mean(0) * (len(site) > 1)
    contrasts = theirs[matched] - theirs[matched].mean(0)
    twins = dict(zip(site, np.array(list(known))[matched].tolist(), strict=True))
    # A shift along the line through the known classes may be the next grade of a disease. So little
    # is allowed where it would make a class that keeps its name pass for another.
    reach = 0.3 if any(twins[label] != label for label in site if label in known) else 1.5
    leeway = min(_ALIKE**2 + _INPUT_DRIFT**2 * inputs, max(nearest, 0) / 4) + doubt
    is_alike = (
        np.square(apart - shift).sum(1).max() - chance < leeway
        and np.square(shift).sum() <= _SITE_SHIFT**2 * inputs
        and (np.abs(contrasts @ shift) <= reach * np.square(contrasts).sum(1) + doubt).all()
    )
    return twins if is_alike else {}


def _squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.square(a).sum(1)[:, None] + np.square(b).sum(1) - 2 * a @ b.T
