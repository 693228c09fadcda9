"""Finding a sample's mix of classes and its shift together.

For a known mix, the reference says what each layer should see, and the rest is shift. The mix in
turn is read from the predictions, which are only good once the shift is undone. So `adapt`
alternates between the two, from a cautious start and from a bold one, and keeps the result whose
outputs look most like those of training. docs/mathematics.md has the formulas.
"""

from itertools import compress
from typing import NamedTuple

import numpy as np

from .. import samples
from .corrector import Corrector, Pass
from .layer_reference import Correction, Observed
from .reference import ClassStatistics

SIGNIFICANT = 2.0
"""The `surprise` above which a sample counts as shifted. Noise alone gives about 1."""

_ROUNDS = 2

# Mixes that differ by less than this share of the rows lead to much the same correction.
_SAME_MIX = 0.03

# Magnifying one class makes its noise look like many classes. So a correction that magnifies must
# fit better than one that does not, by this many nats per dimension for each factor of e.
_COST_OF_MAGNIFYING = 0.3

# A shift that turns one class into another looks like a new mix, and fits slightly better as one.
# So the training mix is kept if the best mix is near it, the predictions made under it bear it out,
# and it fits nearly as well.
_NEAR_MIX = 0.45
_CONSISTENT_MIX = 0.2
_BENEFIT_OF_THE_DOUBT = 0.25


class Adapted(NamedTuple):
    """What was found in a sample.

    Attributes:
        mix: The estimated share of each class.
        result: The pass over the sample under the chosen corrections.
        surprise: The shift beyond the mix, as `Search.surprise` gives it.
    """

    mix: np.ndarray
    result: Pass
    surprise: float

    @property
    def shifted(self) -> bool:
        """Whether there is a shift, and so a correction."""
        return self.surprise > SIGNIFICANT


class Search:
    """Adapts one network to samples, by the reference of its training data.

    Args:
        corrector: Of the network.
        reference: The network's.
        prior_size: Weakens the corrections further, as if so many rows had shown no shift.
        trial_rows: The starts are compared on at most so many rows.
    """

    def __init__(
        self,
        corrector: Corrector,
        reference: ClassStatistics,
        prior_size: float = 0,
        trial_rows: int = 512,
    ) -> None:
        if len(corrector.names) != len(reference.layers):
            raise ValueError(
                f"The model normalizes these inputs {len(corrector.names)} times, but those behind "
                f"`reference` {len(reference.layers)} times. Give them the same shape."
            )
        self.corrector, self.reference = corrector, reference
        self._prior_size, self._trial_rows = prior_size, trial_rows

    def adapt(self, x: samples.Arrays, seed: int) -> Adapted:
        """The mix of `x`, and its outputs under the corrections that leave that mix alone."""
        large = samples.rows(x) > self._trial_rows
        trial = samples.at_most(self._trial_rows, [x], seed)[0] if large else x
        fixed = self.corrector.run(trial)
        cautious = self.mix(fixed)
        surprise = self.surprise(fixed, cautious, samples.rows(trial))
        if surprise <= SIGNIFICANT:
            fixed = self.corrector.run(x) if large else fixed
            return Adapted(self.mix(fixed), fixed, surprise)
        mix, result = self._best(trial, cautious)
        if large:
            mix = mix if mix is self.reference.class_shares else self._refined(x, mix, 1)
            result = self.corrected(x, mix)
        return Adapted(mix, result, surprise)

    def most_rows(self, rows: int) -> int:
        """The most rows that `adapt` sends through the network, for a sample of so many."""
        return (4 + 2 * _ROUNDS) * min(rows, self._trial_rows) + 2 * rows * (
            rows > self._trial_rows
        )

    def mix(self, result: Pass) -> np.ndarray:
        """The shares of the classes, going by the outputs of a pass."""
        evidence = result.evidence
        return (
            self.reference.outputs.mix(evidence) if len(evidence) else self.reference.class_shares
        )

    def surprise(self, result: Pass, mix: np.ndarray, rows: int) -> float:
        """How far the early layers' inputs are from what `mix` explains. Noise gives about 1."""
        early, observed = self.corrector.early, result.observed
        observed = list(compress(observed, early)) if len(observed) == len(early) else observed
        layers = zip(compress(self.reference.layers, early), observed, strict=True)
        worth = self._worth(rows, mix)
        each = [layer.surprise(seen, mix, worth) for layer, seen in layers]
        return float(np.mean(each) / (mix @ self.reference.class_noise))

    def _best(self, x: samples.Arrays, cautious: np.ndarray) -> tuple[np.ndarray, Pass]:
        """The best of the training mix, and of the mixes that it and `cautious` lead to."""
        usual = self.reference.class_shares
        mixes = [usual]
        for start in (usual, cautious):
            mix = self._refined(x, start, _ROUNDS)
            if all(_apart(mix, other) >= _SAME_MIX for other in mixes):
                mixes.append(mix)
        results = [self.corrected(x, mix) for mix in mixes]
        costs = [self._cost(*each) for each in zip(mixes, results, strict=True)]
        best = int(np.argmin(costs))
        if (
            _apart(mixes[best], usual) < _NEAR_MIX
            and _apart(self.mix(results[0]), usual) < _CONSISTENT_MIX
            and costs[0] - costs[best] < _BENEFIT_OF_THE_DOUBT
        ):
            best = 0
        return mixes[best], results[best]

    def _refined(self, x: samples.Arrays, mix: np.ndarray, rounds: int) -> np.ndarray:
        """A better mix. Correcting the late layers too would force the outputs to confirm `mix`."""
        for _ in range(rounds):
            mix, before = self.mix(self.corrected(x, mix, early_only=True)), mix
            if _apart(mix, before) < _SAME_MIX:
                break
        return mix

    def corrected(self, x: samples.Arrays, mix: np.ndarray, early_only: bool = False) -> Pass:
        """A pass in which each layer undoes the shift that it sees, given the `mix` of `x`."""
        rows = samples.rows(x)
        worth, share = self._worth(rows, mix), rows / (rows + self._prior_size)

        def choose(site: int, observed: Observed) -> Correction | None:
            if early_only and not self.corrector.early[site]:
                return None
            offset, gain = self.reference.layers[site].correction(observed, mix, worth)
            return Correction(share * offset, gain**share)

        return self.corrector.run(x, choose)

    def _cost(self, mix: np.ndarray, result: Pass) -> float:
        """How badly a pass explains its sample as one with this `mix`."""
        if not len(result.evidence):
            return 0.0
        misfit = self.reference.outputs.misfit(result.evidence, mix, len(result.scores))
        # A gain below 1 is undone by magnifying. Shrinking earns nothing, or two classes would be
        # squeezed into one.
        magnifying = max(0.0, -float(np.log(result.corrections[0].gain).mean()))
        return misfit + _COST_OF_MAGNIFYING * magnifying

    def _worth(self, rows: int, mix: np.ndarray) -> float:
        """The rows that a comparison is worth, as the reference has sampling noise of its own."""
        reference_noise = np.sum(mix**2 / np.maximum(self.reference.class_rows, 1))
        return max(1.0, 1 / (1 / rows + reference_noise))


def _apart(mix: np.ndarray, other: np.ndarray) -> float:
    """The share of rows that would have to change class to turn one mix into the other."""
    return float(np.abs(mix - other).sum() / 2)
