"""What the terminal and the report say about comparisons."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..records import Record
from ..report.blocks import Block, Figure, Paragraph, Section, Table
from ..text import counted
from . import figures
from .advice import Advice
from .gains import Gain
from .methods import CEILING, CONTROL, METHODS, PRIVATE
from .network_names import hidden_widths
from .outcomes import Comparison, differences, in_order, with_next
from .references import REFERENCES
from .settings import RATE

_MOST_ROWS = 20
_NOTES = {
    "strength": "strength",
    "exponent": "exponent",
    "effective_share": "effective share of rows",
}


def sections(records: Sequence[Record]) -> list[Section]:
    comparisons = [each for each in Comparison.all_in(records) if each.methods]
    titled = {_title(each, comparisons): Advice.of(each) for each in comparisons}
    found = [_overview(titled)] if len(titled) > 1 else []
    for title, advice in titled.items():
        comparison = advice.comparison
        found += [
            Section(f"Recommendation for {title}", list(_recommendation(advice))),
            Section(title, list(_blocks(advice)), comparison.run.dataset),
        ]
    return found


def columns(record: Record) -> dict[str, Any] | None:
    if record.run.method in REFERENCES:
        return None
    details = with_next(record.result.details)
    scores = {"next": details.get("next")}
    scores |= {name: outcome["score"] for name, outcome in details.get("beside", {}).items()}
    scores |= {name: details[name] for name in ("adapted", "adapted_next") if name in details}
    return {f"score_{name}": score for name, score in scores.items()} | record.run.options


def _title(comparison: Comparison, everything: Sequence[Comparison]) -> str:
    """Where the split tells comparisons apart, it need not list what else differs between them."""
    split = comparison.run.settings["split"]
    namesakes = [each for each in everything if each.run.dataset == comparison.run.dataset]
    alike = [each for each in namesakes if each.run.settings["split"] == split]
    return comparison.title(alike) + (f", {split}" if len(alike) < len(namesakes) else "")


def _recommendation(advice: Advice) -> Iterator[Block]:
    comparison = advice.comparison
    yield from advice.headlines()
    if CONTROL in comparison.methods and len(comparison.methods) > 1:
        yield Figure(
            "gains",
            f"Each method's gain over {CONTROL}, with its 95% interval. The grey rows pool the "
            "data, and show what there is to gain.",
            functools.partial(figures.gains, advice),
        )
    yield from advice.details()


def _blocks(advice: Advice) -> Iterator[Block]:
    comparison, label = advice.comparison, advice.comparison.metric.label
    yield Paragraph(_setup(comparison))
    yield _scores(comparison)
    yield from _cost_of_privacy(comparison)
    yield Paragraph(_reading(advice), essential=False)
    yield Figure(
        "scores",
        f"The {label} on the test rows of all fragments, after training on each. Bars are one "
        "standard error over seeds, and dashed lines are methods that take no turns.",
        functools.partial(figures.scores, comparison),
    )
    if np.size(comparison.details["matrix"]):
        yield Figure(
            "heat-maps",
            f"The {label} on each fragment's test rows (columns) after training "
            "on each fragment (rows), as a mean over seeds. Forgetting shows below the diagonal.",
            functools.partial(figures.heat_maps, comparison),
        )
    yield _fragments(comparison)


def _cost_of_privacy(comparison: Comparison) -> Iterator[Paragraph]:
    show, ways = comparison.metric.show, ("in turn", "merged")
    costs = [
        f"from {show(comparison.score(plain).mean)} to {show(comparison.score(noised).mean)} {way}"
        for plain, noised, way in zip(("moments", "merge"), PRIVATE, ways, strict=True)
        if {plain, noised} <= set(comparison.methods)
    ]
    if costs:
        yield Paragraph(
            f"A guarantee of ε = {comparison.run.settings['epsilon']:g} takes the "
            f"{comparison.metric.label} {', and '.join(costs)}. That is with this data's own "
            "scaling. A start file of public rows may suit it less well."
        )


def _setup(comparison: Comparison) -> str:
    settings, details = comparison.run.settings, comparison.details
    network = settings["network"]
    if hidden_widths(network):
        network = f"dense, {network} hidden units"
    if settings["batch_normalization"]:
        network += ", with batch normalization"
    epochs = settings["epochs"]
    length = counted(epochs, "epoch") if epochs else "cross-validated epochs for"
    precision = "" if settings["precision"] == "float32" else f", {settings['precision']}"
    return (
        f"{len(details['fragments'])} fragments ({settings['split']} split): "
        f"{sum(details['training_rows']):,} training, {details['validation_rows']:,} validation "
        f"and {details['test_rows']:,} test rows. Network: {network}; "
        f"{length} a fragment, batches of {settings['batch_size']}, "
        f"Adam at {settings['learning_rate'] or RATE:g}{precision}."
    )


def _scores(comparison: Comparison) -> Table:
    metric, names = comparison.metric, list(comparison.outcomes)
    gains = {m: comparison.gain(m, CONTROL) for m in comparison.methods if m != CONTROL}
    gap = gains.get(CEILING)
    has_gap = gap is not None and gap.interval[0] > 0

    def interval(gain: Gain) -> str:
        ends = " to ".join(map(metric.show, gain.interval))
        return metric.show(gain.mean, "+") + (f" ({ends})" if gain.is_tested else "")

    columns = {
        metric.label: {m: metric.show_estimate(comparison.score(m)) for m in names},
        "gain (95%)": {m: interval(gain) for m, gain in gains.items() if gain},
        "gap closed": {
            m: f"{gain.mean / gap.mean:z.0%}"
            for m, gain in gains.items()
            if gap and has_gap and gain and m != CEILING
        },
        "worst": {m: metric.show(worst[1]) for m in names if (worst := comparison.worst(m))},
        "next": {
            m: metric.show(score.mean)
            for m in names
            if (score := differences(comparison.by_seed(m, "next")))
        },
        **{
            title: {
                m: metric.show_estimate(gain, "+")
                for m in names
                if (gain := comparison.adapting(m, on))
            }
            for title, on in (("adaptive statistics", "score"), ("on next", "next"))
        },
    }
    columns = {name: cells for name, cells in columns.items() if cells}
    meanings = {
        "gain (95%)": f"gain: over {CONTROL}, with its interval.",
        "gap closed": f"gap: from {CONTROL} to {CEILING}.",
        "worst": "worst: the fragment that is served worst.",
        "next": "next: each fragment, before training on it.",
        "adaptive statistics": "adaptive statistics: what the same model gains when each "
        "fragment's test rows are normalized by their own statistics.",
    }
    caption = [f"Mean ± standard error over seeds ({comparison.seeds})."]
    caption += [text for name, text in meanings.items() if name in columns]
    rows = [[m, *(cells.get(m, "") for cells in columns.values())] for m in names]
    return Table(["method", *columns], rows, " ".join(caption))


def _reading(advice: Advice) -> str:
    """What the rows of the table are, and how it was judged."""
    summaries = {name: method.summary for name, method in METHODS.items()} | REFERENCES
    text = [f"{m}: {summaries[m]}." for m in advice.comparison.outcomes if m in summaries]
    if advice.verdict.main:
        text.append(
            f"The main comparison, fixed beforehand, is {advice.verdict.main} against {CONTROL}. "
            "Other methods must pass a stricter test. The intervals allow for the choice of test "
            "rows as well as for the seeds."
        )
    return " ".join(text)


def _fragments(comparison: Comparison) -> Table:
    details, metric = comparison.details, comparison.metric
    columns = {"training rows": [f"{rows:,}" for rows in details["training_rows"]]}
    for method in comparison.methods:
        if len(scores := comparison.finals(method)):
            columns[method] = ["" if np.isnan(score) else metric.show(score) for score in scores]
    for method in comparison.methods:
        notes = list(comparison.by_seed(method, "notes").values())
        for name in notes[0]:
            # The lower median, so that a choice shown is one that was made.
            values = np.array([each[name] for each in notes], float)
            middle = np.quantile(values, 0.5, axis=0, method="lower")
            cells = [f"{value:,.0f}" if value >= 100 else f"{value:.2g}" for value in middle]
            columns[f"{method}: {_NOTES.get(name, name)}"] = cells
    rows = list(zip(details["fragments"], *columns.values(), strict=True))
    largest = np.argsort(np.negative(details["training_rows"]), kind="stable")[:_MOST_ROWS]
    which = f"The {_MOST_ROWS} largest of the" if len(rows) > _MOST_ROWS else "The"
    caption = (
        f"{which} {len(rows):,} fragments, in training order: the final {metric.label} on each "
        "one's test rows (mean over seeds), and anything that a method chose for it (median)."
    )
    shown = [rows[at] for at in sorted(largest)]
    return Table(["fragment", *columns], shown, caption, essential=False)


def _overview(titled: dict[str, Advice]) -> Section:
    comparisons = [advice.comparison for advice in titled.values()]
    methods = in_order({method for each in comparisons for method in each.methods})
    rows = [
        [
            title,
            *(each.metric.show(each.score(m).mean) if m in each.methods else "" for m in methods),
            advice.verdict.method,
        ]
        for each, (title, advice) in zip(comparisons, titled.items(), strict=True)
    ]
    metrics = " or ".join(dict.fromkeys(each.metric.label for each in comparisons))
    caption = f"Mean {metrics} over seeds. Each dataset is judged on its own."
    return Section("Overview", [Table(["dataset", *methods, "recommended"], rows, caption)])
