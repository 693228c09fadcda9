"""Finding a coding's columns, categories and classes in another file."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from ....text import listing, quote, suggestion
from ...errors import DataError
from ..table import Cells, Table, fold, fold_words, tidy
from .categories import canonical, is_number, rank

_UNNAMED = re.compile(r"column\d+")


def _words(name: str) -> str:
    """What 'chest pain', 'Chest_Pain', 'chest.pain' and 'chestPain' have in common."""
    return re.sub(r"[ _.-]+", " ", fold_words(name)).strip()


def match_columns(table: Table, names: Sequence[str]) -> list[Cells | None]:
    """The table's column for each name, or `None`. The closest spelling wins."""
    found: list[Cells | None] = [None] * len(names)
    for spelling in (tidy, fold, _words):
        taken = set(found)
        offered, wanted = defaultdict(list), defaultdict(list)
        for cells in table.columns:
            if cells not in taken:
                offered[spelling(cells.name)].append(cells)
        for position, name in enumerate(names):
            if found[position] is None:
                wanted[spelling(name)].append(position)
        for key, positions in wanted.items():
            if not offered[key]:
                continue
            if len(offered[key]) != len(positions):
                raise DataError(
                    f"{table.source}: it is unclear which column is {quote(names[positions[0]])}, "
                    f"among {listing(cells.name for cells in offered[key])}. Rename or remove one."
                )
            for position, cells in zip(positions, offered[key], strict=True):
                found[position] = cells
    return found


def absence(table: Table, absent: list[str], matched: Sequence[Cells | None]) -> DataError:
    """The error for columns that a file must have, and lacks."""
    taken = set(matched)
    spare = [cells.name for cells in table.columns if cells not in taken]
    advice = "Rename it, or add it with empty cells if it was not measured."
    if all(_UNNAMED.fullmatch(cells.name) for cells in table.columns):
        advice = "The file seems to have no header, and columns are matched by name."
    return DataError(
        f"{table.source} has no column {listing(absent)}, which the coding needs."
        f"{suggestion(absent[0], spare)} {advice}"
    )


def match_names(found: Sequence[str], known: Sequence[str], *, keep_case: bool) -> list[int]:
    """The position in `known` of each category or class that was found, or -1 if it is new."""
    ways: list[Callable[[str], object]] = [tidy, canonical]
    ways.append(lambda name: rank(name)[1] if is_number(name) else name)  # 1,50 is 1.5
    if not keep_case:
        ways.append(fold)
    lookups = [(way, {way(name): at for at, name in reversed([*enumerate(known)])}) for way in ways]
    return [
        next((positions[way(name)] for way, positions in lookups if way(name) in positions), -1)
        for name in found
    ]


def with_new_names(
    known: Sequence[str], more: Sequence[str], *, keep_case: bool
) -> tuple[str, ...]:
    """`known`, and then those of `more` that match none of them."""
    names = [tidy(str(name)) for name in more]
    found = match_names(names, known, keep_case=keep_case)
    new = (name for name, at in zip(names, found, strict=True) if name and at < 0)
    return (*known, *dict.fromkeys(new))
