"""Making a coding fit to travel: it names no person, and describes no row. See `disclosure`."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from .. import disclosure
from ..data import Coding, Column, DataError, Dataset, Scaler
from ..data.tables.cells.matching import match_names
from ..data.tables.table import fold, fold_words
from ..disclosure import FEWEST_ROWS
from ..rehearsal import Moments
from ..text import counted, listing, quote
from ..wording import option

_WITHHELD = re.compile(r"\(withheld \d+\)")


def screened(
    dataset: Dataset, declared: Mapping[str, Sequence[str]], keeps_width: bool
) -> tuple[Coding, list[str]]:
    """The dataset's coding without rare categories and identifiers, and notes on those.

    Args:
        dataset: The first site's.
        declared: The categories that the user has named, by column. They may travel.
        keeps_width: Whether a network is already made for all of the dataset's features. What is
            left out then becomes inputs that have no name, and are never on.
    """
    coding = dataset.coding
    if not coding.columns:
        return _fitted(coding, dataset.x, dataset.y, ()), []
    parts = np.split(dataset.x, coding.starts[1:], axis=1)
    numbers = [x[:, 0] for c, x in zip(coding.columns, parts, strict=True) if c.kind == "numeric"]
    different = disclosure.different_rows(dataset.x)[0]
    columns, kept, identifiers, notes = [], [], [], []
    for column, x in zip(coding.columns, parts, strict=True):
        if column.is_text:
            columns.append(column)
            kept.append(x)
            continue
        named = [
            v for k, values in declared.items() if fold(k) == fold(column.name) for v in values
        ]
        identifies = not named and _identifies(column, x, numbers)
        if identifies and not (keeps_width and column.categories is None):
            identifiers.append(column.name)
        if column.categories is not None:
            is_unnamed = (
                np.array(match_names(column.categories, named, keep_case=coding.keep_case)) < 0
            )
            is_rare = x[different].sum(0) < FEWEST_ROWS
            hidden = identifies | (is_rare & is_unnamed)
            if hidden.any() and not identifies:
                notes.append(_note_on_rare(column, hidden))
            column, x = _withheld(column, hidden), x * ~(hidden | is_rare)
            if not keeps_width:
                names = tuple(np.array(column.categories, object)[~hidden])
                column, x = Column(column.name, names), x[:, ~hidden]
        if keeps_width or not identifies:
            columns.append(column)
            kept.append(x)
    if identifiers:
        notes.append(
            f"Left out {listing(identifiers)}: it seems to identify people or records, and the "
            f"model's file must not. If it does not, name its values with {option('categories')}, "
            "or give a column of numbers another name."
        )
    if not sum(x.shape[1] for x in kept):
        raise DataError(f"{dataset.name} has no column to learn from. {' '.join(notes)}")
    return _fitted(coding, np.hstack(kept), dataset.y, tuple(columns)), notes


def common_categories(dataset: Dataset) -> dict[str, tuple[str, ...]]:
    """The categories of each nominal column whose names may travel."""
    ends = np.cumsum([len(column.feature_names) for column in dataset.columns], dtype=int)
    parts = list(zip(dataset.columns, np.split(dataset.x, ends, axis=1), strict=False))
    numbers = [x[:, 0] for column, x in parts if column.kind == "numeric"]
    different = disclosure.different_rows(dataset.x)[0]
    return {
        column.name: tuple(np.array(column.categories, object)[x[different].sum(0) >= FEWEST_ROWS])
        for column, x in parts
        if column.categories and not _identifies(column, x, numbers)
    }


def scaled_to(column: Column, values: np.ndarray) -> Coding:
    """The coding of one numeric column, from its cells in different rows."""
    x = disclosure.without_rare_cells(values)[:, None]
    return _rounded(Coding.fitted(x, None, [column], is_screened=True), x, len(x))


def reveals(coding: Coding) -> str:
    """What a reader of the coding learns."""
    if not coding.columns:
        return "The coding gives the names of the classes, and each channel's mean and spread."
    sentence = (
        "The coding gives the names of the columns, categories and classes, and the mean and "
        "spread of each column at the first site that measured it."
    )
    if coding.texts:
        sentence = sentence.replace("each column", "each column, but for text,")
    if coding.is_screened:
        return (
            f"{sentence} Those are rounded, and leave out what fewer than {FEWEST_ROWS} rows had."
        )
    return f"{sentence} It was not screened, so these may describe single rows."


def withheld_features(coding: Coding) -> set[int]:
    """The inputs that stand for a category whose name the coding does not hold."""
    return {
        start + at
        for column, start in zip(coding.columns, coding.starts, strict=True)
        for at, name in enumerate(column.categories or ())
        if _WITHHELD.fullmatch(name)
    }


def withholding(coding: Coding, features: Collection[int]) -> Coding:
    """The coding in which these inputs have lost their categories' names and shares."""
    if not features:
        return coding
    is_hidden = np.isin(np.arange(coding.x_shape[0]), list(features))
    parts = np.split(is_hidden, coding.starts[1:])
    columns = tuple(map(_withheld, coding.columns, parts))
    config = coding.scaler.get_config()
    config["mean"] = np.where(is_hidden, 0, config["mean"]).tolist()
    return replace(coding, columns=columns, scaler=Scaler.from_config(config))


def withholding_alike(codings: Sequence[Coding]) -> list[Coding]:
    """Codings of one start, each of which now withholds what any of them did."""
    if len({tuple(coding.starts) + coding.shape for coding in codings}) > 1:
        return list(codings)
    features = set().union(*map(withheld_features, codings))
    return [withholding(coding, features) for coding in codings]


def rare_features(coding: Coding, moments: Moments, first_rows: int) -> set[int]:
    """The categories of an unscreened coding that are people, or rare wherever it has been."""
    scaler, rare = coding.scaler, set[int]()
    rows = sum(each.rows for each in moments.components)
    scaled = np.sum([each.rows * each.mean.astype(float) for each in moments.components], axis=0)
    for column, start in zip(coding.columns, coding.starts, strict=True):
        features = range(start, start + len(column.categories or ()))
        if disclosure.names_people(_words(column), len(features)):
            rare.update(features)
        for at in features:
            share = scaler.mean_[at]  # 0 for a category that the user named
            if share and max(scaled[at] + rows * share, first_rows * share) < FEWEST_ROWS - 0.5:
                rare.add(at)
    return rare


def _identifies(column: Column, x: np.ndarray, numbers: list[np.ndarray]) -> bool:
    is_nominal = column.categories is not None
    values = np.where(x.any(1), x.argmax(1), np.nan) if is_nominal and x.size else x.sum(1)
    return disclosure.identifies(_words(column), values, is_nominal, numbers)


def _words(column: Column) -> str:
    return re.sub(r"[\W_]+", " ", fold_words(column.name).replace("#", " no")).strip()


def _withheld(column: Column, hidden: np.ndarray) -> Column:
    if column.categories is None:
        return column
    names = (f"(withheld {at + 1})" if hidden[at] else n for at, n in enumerate(column.categories))
    return Column(column.name, tuple(names))


def _note_on_rare(column: Column, hidden: np.ndarray) -> str:
    names = [name for name, is_rare in zip(column.categories or (), hidden, strict=True) if is_rare]
    return (
        f"In {quote(column.name)}, {counted(len(names), 'value')} with fewer than {FEWEST_ROWS} "
        f"rows will count as no value, so that the model's file is free of {listing(names, 5)}. "
        f"If a name may travel, give it with {option('categories')}."
    )


def _fitted(
    like: Coding, x: np.ndarray, y: np.ndarray | None, columns: tuple[Column, ...]
) -> Coding:
    """A coding with the names of `like`, scaled to what may be said of these rows."""
    assert y is not None
    different = disclosure.different_rows(x)[0] if columns else np.arange(len(x))
    rows, y = len(different), y[different]
    if columns:
        x = np.stack([disclosure.without_rare_cells(values) for values in x[different].T], axis=1)
    elif rows < FEWEST_ROWS:
        x = np.zeros_like(x)
    names = {
        name: getattr(like, name)
        for name in ("target", "class_names", "missing", "keep_case", "depths")
    }
    target = y if like.class_names else disclosure.without_rare_values(y[:, None])[:, 0]
    coding = Coding.fitted(x, target if np.ptp(target) else y, columns, is_screened=True, **names)
    coding = _rounded(coding, x, rows)
    if like.class_names:
        return coding
    if rows < FEWEST_ROWS or np.ptp(target) == 0 < np.ptp(y):
        return replace(coding, target_mean=0.0, target_scale=disclosure.magnitude(y))
    scale = disclosure.rounded_spread(np.array(coding.target_scale), rows)
    mean = disclosure.rounded_mean(np.array(coding.target_mean), scale, rows)
    return replace(coding, target_mean=float(mean), target_scale=float(scale))


def _rounded(coding: Coding, x: np.ndarray, rows: int) -> Coding:
    """Rounds, in place, the scaler of a coding that was just fitted to `x`."""
    scaler, flat, columns = coding.scaler, x.reshape(-1, x.shape[-1]), coding.columns
    varies = np.fmin.reduce(flat) < np.fmax.reduce(flat)
    if coding.texts:
        varies &= [not column.is_text for column in columns for _ in column.feature_names]
    counts = np.maximum((~np.isnan(x)).sum(0), 1) if columns else rows
    scale = disclosure.rounded_spread(scaler.scale_ * varies, counts)
    scaler.mean_ = disclosure.rounded_mean(scaler.mean_, scale, counts)
    scaler.scale_ = np.where(varies, scale, scaler.scale_)
    return coding
