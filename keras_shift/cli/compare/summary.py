"""A comparison as `compare --json` prints it. Scores are fractions, and not percentages."""

from typing import Any

from ..records import plain
from ..report.blocks import Paragraph
from .advice import Advice
from .methods import CONTROL
from .outcomes import Comparison, differences


def summary(comparison: Comparison) -> dict[str, Any]:
    advice = Advice.of(comparison)
    references = [name for name in comparison.outcomes if name not in comparison.methods]
    paragraphs = [*advice.headlines(), *advice.details()]
    return plain(
        {
            "dataset": comparison.run.dataset,
            "recommended": advice.verdict.method,
            "recommended_next": advice.on_next and advice.on_next.method,
            "main_comparison": advice.verdict.main,
            "metric": comparison.metric_name,
            "advice": [each.text for each in paragraphs if isinstance(each, Paragraph)],
            "commands": advice.commands(),
            "methods": {name: _figures(comparison, name) for name in comparison.methods},
            "references": {name: _figures(comparison, name) for name in references},
            "settings": comparison.run.settings,
        }
    )


def _figures(comparison: Comparison, method: str) -> dict[str, Any]:
    score, upcoming = comparison.score(method), differences(comparison.by_seed(method, "next"))
    worst = comparison.worst(method)
    figures: dict[str, Any] = {
        "score": score.mean,
        "standard_error": score.error,
        "seeds": score.count,
        "score_next": upcoming and upcoming.mean,
        "worst_fragment": worst and {"name": worst[0], "score": worst[1]},
    }
    for name, on in (("gain", "score"), ("gain_next", "next")):
        gain = None if method == CONTROL else comparison.gain(method, CONTROL, on)
        figures[name] = gain and {"mean": gain.mean, "interval": gain.interval, "p": gain.p_value}
    return figures
