"""Tests on what is kept for rehearsal."""

from collections.abc import Callable

import numpy as np

from ...rehearsal import KeptRows, Moments
from ...rehearsal.component import Component, leading_directions
from ...rehearsal.moments import flat

_RIDGE = 0.1  # of a statistic's variance, for the rounding
_LEAST_ALONE = 0.1  # of a feature's variance


def of_kept_rows(store: KeptRows, x: np.ndarray) -> np.ndarray:
    """1 for each row that the file holds."""
    kept = {row.tobytes() for rows in store.rows.values() for row in flat(rows.inputs)}
    return np.array([row.tobytes() in kept for row in x], float)


def of_moments(store: Moments, x: np.ndarray, y: np.ndarray | None) -> dict[str, np.ndarray]:
    """Each candidate is tested against the component that is nearest to it."""
    tests: dict[str, Callable[..., np.ndarray]]
    tests = {"means": _means, "means and spreads": _spreads, "correlations": _correlations}
    scores = {name: np.zeros(len(x)) for name in tests}
    nearest = _nearest(store, x, y)
    for number, component in enumerate(store.components):
        rows = nearest == number
        if rows.sum() < 4:
            continue
        centre, scale = x[rows].mean(0, float), x[rows].std(0, float)
        used = (scale > 0) & (component.deviation > 0)
        if used.any():
            z = (x[rows] - centre)[:, used] / scale[used]
            mean = (component.mean - centre)[used] / scale[used]
            deviation = component.deviation[used] / scale[used]
            loadings = component.loadings[:, used].astype(float)
            for name, test in tests.items():
                scores[name][rows] = test(z, mean, deviation, loadings)
    return scores


def _nearest(store: Moments, x: np.ndarray, y: np.ndarray | None) -> np.ndarray:
    """Among the components of each row's class, or −1 if the class has none."""
    scale = np.where(x.std(0) > 0, x.std(0), 1)

    def distance(each: Component) -> np.ndarray:
        variance = np.square(each.deviation / scale) + _LEAST_ALONE
        gaps = (np.square((x - each.mean) / scale) / variance + np.log(variance)).sum(1)
        if y is None or not store.form.has_one_label:
            return gaps
        is_known = np.isin(y, [other.label for other in store.components])
        return np.where((y == each.label) | (~is_known & (each.label < 0)), gaps, np.inf)

    distances = np.array([distance(each) for each in store.components])
    return np.where(np.isfinite(distances.min(0)), distances.argmin(0), -1)


def _traced(statistics: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """The weights on the candidates with which their statistics average to the stored ones.

    They are the least that do so, less the equal weights. A member's tends to be high.
    """
    centre, scale = statistics.mean(0), statistics.std(0) + 1e-6
    each, gap = (statistics - centre) / scale, (stored - centre) / scale
    gram = each @ each.T / len(each)
    return np.linalg.solve(gram + _RIDGE * np.eye(len(gram)), each @ gap)


def _means(z: np.ndarray, mean: np.ndarray, *_: np.ndarray) -> np.ndarray:
    return _traced(z, mean)


def _spreads(z: np.ndarray, mean: np.ndarray, deviation: np.ndarray, _: np.ndarray) -> np.ndarray:
    return _traced(np.hstack([z, z**2]), np.concatenate([mean, mean**2 + deviation**2]))


def _correlations(
    z: np.ndarray, mean: np.ndarray, deviation: np.ndarray, loadings: np.ndarray
) -> np.ndarray:
    """How much likelier a row is under the stored Gaussian than under one of all candidates."""
    own = leading_directions(z / np.sqrt(len(z)), len(loadings))
    return (_distances(z, own) - _distances((z - mean) / deviation, loadings)) / 2


def _distances(z: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """Squared Mahalanobis distances by Woodbury's identity, less their mean."""
    alone = np.sqrt(np.maximum(1 - np.square(loadings).sum(0), _LEAST_ALONE))
    z, loadings = z / alone, loadings / alone
    along = z @ loadings.T
    explained = np.linalg.solve(np.eye(len(loadings)) + loadings @ loadings.T, along.T).T
    distances = np.square(z).sum(1) - (along * explained).sum(1)
    return distances - distances.mean()
