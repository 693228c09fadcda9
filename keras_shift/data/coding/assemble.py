"""From a table's cells to a `Dataset`."""

from collections import defaultdict

import numpy as np

from ..dataset import Dataset
from ..errors import DataError, counted, listing, quote
from ..options import Options
from ..table import Cells, Table, fold
from .cleaning import clean, is_empty
from .features import Feature, one_hot, read_feature
from .groups import read_groups
from .numerals import Numerals
from .target import choose_target, read_target


def assemble(name: str, table: Table, options: Options) -> Dataset:
    """Gives each column its role, codes it, and sets aside the rows without a label."""
    clean(table, options)
    nominal = _find_all(table, options.nominal, "--nominal")
    unwanted = _find_all(table, options.drop, "--drop")
    target, by, inputs = _roles(table, options, unwanted, nominal)
    numerals = Numerals(table, [*inputs, *([] if target is None else [target])], options)

    features: list[Feature] = []
    left_out = {
        column: reason
        for column, reason in table.ignored.items()
        if all(cells is None or cells.name != column for cells in (target, by, *nominal))
    }
    for cells in inputs:
        feature = read_feature(table, cells, numerals, options, nominal=cells in nominal)
        if isinstance(feature, str):
            left_out[cells.name] = feature
        else:
            features.append(feature)
    _note_columns(table, left_out, [cells.name for cells in inputs if is_empty(cells)])
    if table.block is None and not features:
        raise DataError(f"{table.source} has no column to learn from. {' '.join(table.notes)}")
    x = one_hot(table.source, features) if table.block is None else table.block

    class_names: tuple[str, ...] = ()
    y, labelled = None, np.ones(len(x), bool)
    if target is not None:
        y, labelled, class_names = read_target(
            table, target, numerals, options, nominal=target in nominal
        )
    own = np.arange(len(x)) < (table.own or len(x))
    rows, unlabelled, test = own & labelled, own & ~labelled, ~own & labelled & table.rest_is_test
    if target is not None and unlabelled.any():
        _note_unlabelled(table, target, unlabelled, rows)
    groups = None if by is None else read_groups(table, by, rows, options, nominal=by in nominal)

    columns = tuple(feature.column(table.own) for feature in features)
    return Dataset(
        name,
        x if rows.all() else x[rows],
        None if y is None else y[rows],
        feature_names=tuple(label for column in columns for label in column.feature_names),
        class_names=class_names,
        groups=None if groups is None else groups.codes,
        x_test=x[test] if test.any() else None,
        y_test=y[test] if y is not None and test.any() else None,
        group_names=() if groups is None else groups.names,
        target=None if target is None else target.name,
        columns=columns,
        x_unlabelled=x[unlabelled] if unlabelled.any() else None,
        dropped=left_out | {cells.name: "it was named in --drop" for cells in unwanted},
        notes=tuple(table.notes),
    )


def _roles(
    table: Table, options: Options, unwanted: list[Cells], nominal: list[Cells]
) -> tuple[Cells | None, Cells | None, list[Cells]]:
    """The target, the `by` column and the inputs."""
    by_name = table.groups if options.by is None else options.by
    by = None if by_name is None else table.find(by_name, "--by")
    others = [cells for cells in table.columns if cells is not by and cells not in unwanted]
    others = [cells for cells in others if cells.name not in table.ignored or cells in nominal]
    if options.target is None:
        target = choose_target(table, others)
    else:
        target = table.find(options.target, "--target")
    if target is not None and (target is by or target in unwanted):
        raise DataError(
            f"{table.source}: {quote(target.name)} is the target, so it cannot also be named in "
            f"{'--by' if target is by else '--drop'}."
        )
    return target, by, [cells for cells in others if cells is not target]


def _find_all(table: Table, names: tuple[str, ...], flag: str) -> list[Cells]:
    """The named columns. A name that is no column's may list several, with commas."""
    known = {fold(cells.name) for cells in table.columns} if names else set()
    parts = (
        part for name in names for part in ([name] if fold(name) in known else name.split(","))
    )
    return [table.find(part, flag) for part in parts]


def _note_columns(table: Table, left_out: dict[str, str], empty: list[str]) -> None:
    by_reason = defaultdict(list)
    for column, reason in left_out.items():
        by_reason[reason].append(column)
    for reason, names in by_reason.items():
        table.notes.append(f"Left out {listing(names)}: {reason}.")
    if empty:
        table.notes.append(f"No row has a value for {listing(empty)}.")


def _note_unlabelled(table: Table, target: Cells, unlabelled: np.ndarray, rows: np.ndarray) -> None:
    if not rows.any():
        raise DataError(
            f"{table.source}: no row has a value for the target, {quote(target.name)}. "
            "Name another with --target (target=)."
        )
    table.notes.append(
        f"Set aside {counted(int(unlabelled.sum()), 'row')} without a label in "
        f"{quote(target.name)}; the first is at {table.where(int(unlabelled.argmax()))}."
    )
