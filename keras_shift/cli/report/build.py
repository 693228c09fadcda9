"""From records to the files of a report."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from keras_shift.files import replace

from ..folder import Folder
from ..records import Record
from . import formats, plotting, provenance, spreadsheet
from .blocks import Figure, Reporters, Section

PAGE = "report.html"


def sections(records: Sequence[Record], kinds: Reporters) -> list[Section]:
    return [*findings(records, kinds), *left_out(records, kinds)]


def findings(records: Sequence[Record], kinds: Reporters) -> list[Section]:
    """What every kind says about its runs: what sums them up, and then dataset by dataset."""
    finished = [record for record in _ordered(records) if record.status == "ok"]
    found = []
    for kind, reporter in kinds.items():
        if of_kind := [record for record in finished if record.run.kind == kind]:
            found += reporter.sections(of_kind)
    return sorted(found, key=lambda section: section.dataset)


def left_out(records: Sequence[Record], kinds: Reporters) -> list[Section]:
    return provenance.left_out(_ordered(records), kinds)


def write(folder: Folder, reporters: Callable[[list[Record]], Reporters]) -> list[Record]:
    """Rebuild the folder's page, tables and figures, and return the records that they show."""
    with folder.frozen() as records:
        _write(records, reporters(records), folder.path)
    return records


def _write(records: Sequence[Record], kinds: Reporters, folder: Path) -> None:
    replace(folder / "results.csv", spreadsheet.render(_ordered(records), kinds).encode())
    report = [*sections(records, kinds), provenance.environment(records)]
    pictures = {}
    for number, section in enumerate(report, 1):
        for figure in section.blocks:
            if isinstance(figure, Figure):
                path = f"figures/{slug(f'{number:02} {section.dataset[:40]} {figure.name}')}.png"
                pictures[figure] = formats.Picture(path, plotting.png(figure.draw))
    _replace_pictures(folder, list(pictures.values()))
    for name in (PAGE, "report.md", "tables.tex"):
        replace(folder / name, formats.render(name, report, pictures).encode())


def _ordered(records: Sequence[Record]) -> list[Record]:
    """An order that does not depend on when or where each run happened.

    That a dataset was missing is left out once it has been found, here or on another machine.
    """

    def subject(record: Record) -> tuple[str, str]:
        """A missing file has the suite's name for it; once read, it has no folder or extension."""
        return record.run.kind, Path(record.run.dataset).name.partition(".")[0]

    found = {subject(record) for record in records if record.status != "not run"}
    return sorted(
        (
            record
            for record in records
            if record.status != "not run" or subject(record) not in found
        ),
        key=lambda r: (r.run.dataset, r.run.comparison, r.run.method, r.run.seed, r.run.id),
    )


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())


def _replace_pictures(folder: Path, pictures: Sequence[formats.Picture]) -> None:
    """Write the figures, and remove those that only the previous report had."""
    (folder / "figures").mkdir(exist_ok=True)
    for picture in pictures:
        replace(folder / picture.path, picture.png)
    for path in set(folder.glob("figures/*.png")) - {folder / each.path for each in pictures}:
        if plotting.is_ours(path.read_bytes()):
            path.unlink()
