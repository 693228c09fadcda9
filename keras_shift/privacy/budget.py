"""The one door through which a private site's sums leave. OpenDP draws and accounts the noise."""

import functools
import importlib
import math
from typing import Any

import numpy as np

from ..wording import option

SENSITIVITY = 5 * 2**26
"""The most that one row may move a released vector of whole numbers, as a Euclidean length."""

_EPSILONS, _DELTAS = (0.01, 100), (1e-15, 0.01)
_USUAL_DELTA = 1e-5
_SCALES = 0.05, 1e6  # in sensitivities
_SPARE = 1 + 1e-6  # so that rounding cannot take the shares' sum beyond the whole


class Budget:
    """An (ε, δ) guarantee, which is spent in shares that add up to 1.

    Attributes:
        scale: The noise's deviation, in sensitivities, if one release took the whole budget.
        left: The share that is not yet spent.
    """

    def __init__(self, epsilon: float, delta: float | None = None) -> None:
        delta = _USUAL_DELTA if delta is None else delta
        for name, value, (least, most) in (
            ("epsilon", epsilon, _EPSILONS),
            ("delta", delta, _DELTAS),
        ):
            if isinstance(value, bool) or not least <= value <= most:
                raise ValueError(
                    f"{option(name)} must be from {least:g} to {most:g}. Received: {value!r}"
                )
        self.epsilon, self.delta, self.left = float(epsilon), float(delta), 1.0
        self.scale = _scale_for(self.epsilon, self.delta) * _SPARE
        self._spent: list[Any] = []

    def deviation(self, share: float) -> float:
        """That of the noise, in sensitivities, on a release that takes this share."""
        return self.scale / math.sqrt(share)

    def release(self, sums: np.ndarray, share: float) -> np.ndarray:
        """The vector `sums` of whole numbers, with noise, and divided by `SENSITIVITY`."""
        mechanism = _gaussian(self.deviation(share))
        together = _opendp().c.make_composition([*self._spent, mechanism])
        if _epsilon(together, self.delta) > self.epsilon:
            raise RuntimeError("This release would take more than the budget that is left.")
        self._spent.append(mechanism)
        self.left -= share
        return np.array(_noised(mechanism, sums), float) / SENSITIVITY


def _noised(mechanism: Any, sums: np.ndarray) -> Any:
    """OpenDP takes its randomness from the operating system, and has no seed."""
    return mechanism(sums.astype(np.int64, casting="safe"))


@functools.cache
def _scale_for(epsilon: float, delta: float) -> float:
    return _opendp().binary_search(lambda s: _epsilon(_gaussian(s), delta) <= epsilon, _SCALES)


def _gaussian(scale: float) -> Any:
    dp = _opendp()
    vectors = dp.vector_domain(dp.atom_domain(T="i64"))
    return dp.m.make_gaussian(vectors, dp.l2_distance(T="f64"), scale * SENSITIVITY)


def _epsilon(mechanism: Any, delta: float) -> float:
    dp = _opendp()
    fixed = dp.c.make_fix_delta(dp.c.make_zCDP_to_approxDP(mechanism), delta)
    return fixed.map(float(SENSITIVITY))[0]


def _opendp() -> Any:
    try:
        dp = importlib.import_module("opendp.prelude")
    except ImportError:
        raise ValueError(
            f'{option("epsilon")} needs OpenDP: pip install "keras-shift[private]"'
        ) from None
    dp.enable_features("contrib")
    return dp
