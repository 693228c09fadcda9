"""Whether a model's probabilities, or its values, come true as often as they say."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from keras_shift.data import Coding

from ..report.blocks import Table
from ..report.plotting import new_figure
from ..text import printable, shortened

_MOST_BINS, _FEWEST_IN_BIN = 10, 20
_MEANS = "predicted", "observed", "standard_error"
_COLOUR = "#0072b2"


def measure(coding: Coding, y: np.ndarray, answers: np.ndarray) -> dict[str, Any]:
    """The rows in equal bins by their prediction, and each bin's against what happened.

    `error` is the mean gap. `by_chance` is the one that a faultless model would show on these rows.
    """
    names = coding.class_names
    if not names:
        of, predicted, observed = coding.target or "the target", answers, y.astype(float).ravel()
        variances = np.full(len(y), np.var(observed - predicted))
    else:
        if len(names) == 2:
            of, predicted, observed = names[1], answers[:, 1], y == 1
        else:
            of, predicted, observed = "the predicted class", answers.max(1), y == answers.argmax(1)
        variances = predicted * (1 - predicted)
    # Equal predictions share a bin, or the order of the file would decide what each bin observes.
    count = min(max(len(y) // _FEWEST_IN_BIN, 1), _MOST_BINS)
    edges = np.quantile(predicted, np.arange(1, count) / count)
    places = np.unique(np.searchsorted(edges, predicted), return_inverse=True)[1]
    rows, said, seen, spread = (
        np.bincount(places, each) for each in (None, predicted, observed, variances)
    )
    columns = rows.tolist(), *(np.array([said, seen, np.sqrt(spread)]) / rows).tolist()
    bins = [dict(zip(("rows", *_MEANS), each, strict=True)) for each in zip(*columns, strict=True)]
    error, by_chance = np.abs(seen - said).sum(), np.sqrt(2 / np.pi * spread).sum()
    errors = {"error": float(error / len(y)), "by_chance": float(by_chance / len(y))}
    return {"of": of, "is_probability": bool(names)} | errors | {"bins": bins}


def table(found: dict[str, Any]) -> Table:
    form = ".1%" if found["is_probability"] else ",.5g"
    rows = [
        [f"{each['predicted']:{form}}", f"{each['observed']:{form}}", f"{each['rows']:,}"]
        for each in found["bins"]
    ]
    return Table([_predicted(found), "observed", "rows"], rows, _verdict(found))


def picture(found: dict[str, Any]) -> Figure:
    figure = new_figure(4.6, 4.8)
    predicted, observed, errors = (
        np.array([each[key] for each in found["bins"]]) for key in _MEANS
    )
    axes, low, high = figure.subplots(), predicted - 2 * errors, predicted + 2 * errors
    axes.axline((predicted[0], predicted[0]), slope=1, color="#7f7f7f", linewidth=1)
    axes.fill_between(predicted, low, high, color="#e6eaef", label="calibrated, within chance")
    axes.plot(predicted, observed, "o-", color=_COLOUR, label="the model", clip_on=False)
    if found["is_probability"]:
        axes.set(xlim=(0, 1), ylim=(0, 1))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel=shortened(printable(_predicted(found)), 60), ylabel="observed", aspect="equal")
    axes.set_title(_verdict(found).replace("; ", ";\n"))
    axes.legend(loc="upper left")
    return figure


def _predicted(found: dict[str, Any]) -> str:
    return f"{'chance of' if found['is_probability'] else 'predicted'} {found['of']}"


def _verdict(found: dict[str, Any]) -> str:
    error, by_chance = (
        f"{100 * found[key]:.1f} points" if found["is_probability"] else f"{found[key]:.3g}"
        for key in ("error", "by_chance")
    )
    return f"The mean calibration error is {error}; chance alone would give {by_chance}."
