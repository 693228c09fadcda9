"""One plain sentence on whether anything beat the control."""

from collections.abc import Sequence

from ..statistics import FEWEST_SEEDS, LEVEL, holm
from ..text import counted, listed, p_value
from .methods import CEILING, CONTROL
from .outcomes import Comparison


def verdict(comparison: Comparison) -> str:
    gains, p = comparison.gains, comparison.adjusted_p_values
    if CONTROL not in comparison.outcomes:
        return f"There is no verdict without the control: add {CONTROL} to --methods."
    if not comparison.contenders:
        return f"There is no verdict: no method that works on fragments ran beside {CONTROL}."

    def lead(method: str) -> str:
        return f"{comparison.metric.show(gains[method].mean)} {comparison.metric.unit}"

    ranked = sorted(p or comparison.contenders, key=lambda method: -gains[method].mean)
    best, seeds = ranked[0], counted(min(gains[method].count for method in ranked), "seed")
    if not p:
        ahead = f", though {best} is ahead by {lead(best)}" if gains[best].mean > 0 else ""
        return (
            f"With {seeds} there is no telling whether any method beat {CONTROL}{ahead}: "
            f"that takes --seeds {FEWEST_SEEDS} or more."
        )
    allowing = f"over {seeds}" + (f", allowing for {len(p)} methods" if len(p) > 1 else "")
    if winners := [method for method in ranked if p[method] < LEVEL]:
        leads = listed([lead(method) for method in winners])
        return f"{listed(winners)} beat {CONTROL}, by {leads} (p < {LEVEL} {allowing})."
    nothing = "Short of pooling the data, no" if CEILING in gains else "No"
    if gains[best].mean <= 0:
        return f"{nothing} method beat {CONTROL}: none was ahead of it on average over {seeds}."
    best = min(ranked, key=comparison.p_value)  # the nearest to a win
    return (
        f"{nothing} method clearly beat {CONTROL}: {best} is ahead by {lead(best)}, "
        f"which could be chance (p = {p_value(p[best])} {allowing})."
    )


def overall_verdict(comparisons: Sequence[Comparison], titles: Sequence[str]) -> str:
    """The same for several comparisons, which is stricter: it allows for all of their tests."""
    tests = [
        (method, title, comparison.p_value(method))
        for comparison, title in zip(comparisons, titles, strict=True)
        for method in comparison.adjusted_p_values
    ]
    if not tests:
        return f"There is no verdict: that takes {CONTROL}, a rival and {FEWEST_SEEDS} seeds."
    wins: dict[str, list[str]] = {}
    for (method, title, _), p in zip(tests, holm([test[2] for test in tests]), strict=True):
        if p < LEVEL:
            wins.setdefault(method, []).append(title)
    allowing = f"Allowing for all {counted(len(tests), 'test')}"
    if not wins:
        return f"{allowing}, no method that works on fragments clearly beat {CONTROL}."
    clauses = [f"{method} beat {CONTROL} on {listed(places)}" for method, places in wins.items()]
    return f"{allowing}, {'; '.join(clauses)} (p < {LEVEL})."
