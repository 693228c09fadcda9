"""Which method to use. The rule is fixed before any result is seen.

The main comparison is the control against the first of `PREFERRED` that ran. It is won if the 95%
interval lies above 0. Only then are the other methods tested at that level, divided among them.
If it is lost, one of them needs overwhelming evidence, or strong evidence and a clear lead over the
main method: chance seldom puts a method ahead of both.
"""

from dataclasses import dataclass

from ..statistics import LEVEL
from .gains import Gain
from .methods import CEILING, CONTROL, PREFERRED, PRIVATE
from .outcomes import Comparison

_STRONG, _OVERWHELMING = 0.01, 0.001
_WORTHWHILE = 0.01  # of a score that runs up to 1; of a loss, this share of the control's


@dataclass(frozen=True)
class Verdict:
    """What the runs say about one score.

    Attributes:
        method: The one to use.
        main: The method of the main comparison, if any ran beside the control.
        gains: Each contender's gain over the control, in order of preference.
        winners: Those whose gain is clear, and large enough to be worth having.
        worthwhile: The smallest such gain.
    """

    method: str
    main: str | None
    gains: dict[str, Gain]
    winners: list[str]
    worthwhile: float


def judge(comparison: Comparison, on: str = "score") -> Verdict:
    """Judge by the score on all fragments, or with `on="next"`, by that on the next one."""
    contenders = [each for each in comparison.methods if each not in (CEILING, CONTROL, *PRIVATE)]
    contenders.sort(key=lambda each: (*PREFERRED, each).index(each))
    gains = {each: gain for each in contenders if (gain := comparison.gain(each, CONTROL, on))}
    if not gains:
        return Verdict(CONTROL, None, gains, [], _WORTHWHILE)
    main, worthwhile = next(iter(gains)), _WORTHWHILE
    if comparison.metric.sign < 0:
        worthwhile *= comparison.score(CONTROL, on).mean

    def is_clear(gain: Gain | None, level: float = LEVEL / 2) -> bool:
        return gain is not None and gain.p_value < level and gain.mean >= worthwhile

    def level_for(other: str) -> float:
        if is_clear(gains[main]):
            return LEVEL / 2
        return _STRONG if is_clear(comparison.gain(other, main, on)) else _OVERWHELMING

    others = list(gains)[1:]
    winners = [main] if is_clear(gains[main]) else []
    winners += [each for each in others if is_clear(gains[each], level_for(each) / len(others))]
    method = winners[0] if winners else CONTROL
    for rival in winners[1:]:
        if is_clear(comparison.gain(rival, method, on)):
            method = rival
    return Verdict(method, main, gains, winners, worthwhile)
