"""From records to the files of a report."""

import re
from collections.abc import Sequence
from pathlib import Path

from .. import experiments
from ..folder import Folder
from ..records import Record
from . import formats, plotting, provenance, spreadsheet
from .blocks import Figure, Section

PAGE = "report.html"


def sections(records: Sequence[Record]) -> list[Section]:
    """Every kind's findings, dataset by dataset, then the runs that gave none."""
    finished = [record for record in _ordered(records) if record.status == "ok"]
    found = []
    for kind in experiments.KINDS:
        if of_kind := [record for record in finished if record.run.kind == kind]:
            found += experiments.module(kind).sections(of_kind)
    found.sort(key=lambda section: section.dataset)
    return [*found, *provenance.left_out(_ordered(records), experiments.KINDS)]


def write(folder: Folder) -> list[Record]:
    """Rebuild the folder's page, tables and figures, and return the records that they show."""
    with folder.frozen() as records:
        _write(records, folder.path)
    return records


def _write(records: Sequence[Record], folder: Path) -> None:
    _replace(folder / "results.csv", spreadsheet.render(_ordered(records)).encode())
    report = [*sections(records), provenance.environment(records)]
    pictures = {}
    for number, section in enumerate(report, 1):
        for figure in section.blocks:
            if isinstance(figure, Figure):
                path = f"figures/{_slug(f'{number:02} {section.dataset[:40]} {figure.name}')}.png"
                pictures[figure] = formats.Picture(path, plotting.png(figure.draw))
    _replace_pictures(folder, list(pictures.values()))
    for name in (PAGE, "report.md", "tables.tex"):
        _replace(folder / name, formats.render(name, report, pictures).encode())


def _ordered(records: Sequence[Record]) -> list[Record]:
    """An order that does not depend on when or where each run happened."""
    return sorted(
        records,
        key=lambda r: (r.run.dataset, r.run.comparison, r.run.method, r.run.seed, r.run.id),
    )


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())


def _replace_pictures(folder: Path, pictures: Sequence[formats.Picture]) -> None:
    """Write the figures, and remove those that only the previous report had."""
    (folder / "figures").mkdir(exist_ok=True)
    for picture in pictures:
        _replace(folder / picture.path, picture.png)
    for path in set(folder.glob("figures/*.png")) - {folder / each.path for each in pictures}:
        if plotting.is_ours(path.read_bytes()):
            path.unlink()


def _replace(path: Path, content: bytes) -> None:
    """Write a file so that a reader finds the old one or the new one, never a part."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(content)
    partial.replace(path)
