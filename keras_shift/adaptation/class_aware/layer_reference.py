"""What one normalization layer saw of each class, and the correction that a sample calls for.

Everything here is in the layer's standard units: less its moving mean, and over its moving
deviation. So the trained statistics are a mean of 0 and a variance of 1.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from .noise import Noise

# A class that hardly varies in a channel, such as a posture held still, says little about that
# channel's gain. Expected variances are therefore padded up to this share of a usual class's.
_LEAST_VARIANCE = 0.25


class Observed(NamedTuple):
    """The mean and variance of each channel, over a sample or over each of its rows."""

    mean: np.ndarray
    variance: np.ndarray


class Correction(NamedTuple):
    """The shift of each channel, as `shifted = gain * unshifted + offset`."""

    offset: np.ndarray
    gain: np.ndarray


@dataclass(frozen=True, eq=False)
class LayerReference:
    """The training data at the inputs of one normalization layer.

    Attributes:
        means: Of each class and channel.
        squares: The mean square of each class and channel.
        within: Each channel's variance within a class, averaged over the classes.
        between_rows: The share of `within` that lies between rows. It is 1 after a Dense layer, and
            less where a row has many positions.
        mean_noise: How a row's mean strays from its class's.
        gain_noise: How the logarithm of its deviation does.
    """

    means: np.ndarray
    squares: np.ndarray
    within: np.ndarray
    between_rows: float
    mean_noise: Noise
    gain_noise: Noise

    @classmethod
    def of(
        cls, means: np.ndarray, squares: np.ndarray, rows: Observed, shares: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        """From the classes' moments, and some rows with each one's `shares` of the classes.

        Returns:
            The reference, and the `surprise` of each of those rows by itself.
        """
        expected = _mixed(means, squares, shares)
        mean_gaps = rows.mean - expected.mean
        spread = rows.variance + mean_gaps**2
        within = spread.mean(0)
        padded = np.maximum(expected.variance, _LEAST_VARIANCE * within)
        gain_gaps = (spread - expected.variance) / (2 * padded)
        between_rows = float(np.mean(mean_gaps**2 / within))
        mean_noise, gain_noise = Noise.of(mean_gaps), Noise.of(gain_gaps)
        surprise = (mean_noise.surprise(mean_gaps) + gain_noise.surprise(gain_gaps)) / 2
        return cls(means, squares, within, between_rows, mean_noise, gain_noise), surprise

    def correction(self, observed: Observed, mix: np.ndarray, rows: float) -> Correction:
        """The likely shift behind `rows` rows that have this `mix` of classes."""
        expected, log_gain, gain_rows = self._compare(observed, mix, rows)
        gain = np.exp(self.gain_noise.shrink(log_gain, gain_rows))
        gap = observed.mean - gain * expected.mean
        return Correction(self.mean_noise.shrink(gap, rows / np.mean(gain**2)), gain)

    def surprise(self, observed: Observed, mix: np.ndarray, rows: float) -> float:
        """The squared gap from what `mix` leads one to expect, over what noise alone gives."""
        expected, log_gain, gain_rows = self._compare(observed, mix, rows)
        of_means = rows * self.mean_noise.surprise(observed.mean - expected.mean)
        return float(of_means + gain_rows * self.gain_noise.surprise(log_gain)) / 2

    def distance(self, observed: Observed, mix: np.ndarray, rows: float) -> float:
        """The root mean square of the channels' gaps, in means and in log deviations together."""
        expected, log_gain, _ = self._compare(observed, mix, rows)
        return float(np.sqrt(np.mean((observed.mean - expected.mean) ** 2 + log_gain**2)))

    def _compare(
        self, observed: Observed, mix: np.ndarray, rows: float
    ) -> tuple[Observed, np.ndarray, float]:
        """The expected statistics, the log of the gain that is seen, and the rows behind that."""
        expected = _mixed(self.means, self.squares, mix)
        # Bessel's correction. A lone row of Dense features has no variance to measure.
        seen = 1 - self.between_rows / rows
        if seen < 0.05:
            return expected, np.zeros_like(expected.mean), 0.0
        padding = np.maximum(_LEAST_VARIANCE * self.within - expected.variance, 0)
        ratio = (observed.variance / seen + padding) / (expected.variance + padding)
        return expected, np.log(ratio) / 2, rows * seen


def _mixed(means: np.ndarray, squares: np.ndarray, mix: np.ndarray) -> Observed:
    mean = mix @ means
    return Observed(mean, np.maximum(mix @ squares - mean**2, 0))
