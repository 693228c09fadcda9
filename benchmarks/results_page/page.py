"""Put the committed records' figures into the manual: `python -m benchmarks.results_page`.

docs/results.md is `results/introduction.md`, then each `results/SUITE/section.md`. A section is
prose, and draws every figure of ours from `results/SUITE/records.jsonl` by these calls:

- `{{ tables() }}`: what the terminal shows. `{{ tables("Gain") }}` keeps to the report's sections
  whose titles start so.
- `{{ figure("name") }}` or `{{ figure("name", "Title") }}`: the first picture of that name.
- `{{ provenance() }}`: the command, the machine, and the runs without a result.
- `{{ headline() }}`: the suite's table for the README, from `headline.py`.

Any other page is edited in place, and may hold one such call between two comments. The lines
between them are replaced once the suite has records:

    <!-- results/SUITE: tables("Title") -->
    <!-- end -->
"""

import functools
import re
from pathlib import Path

import jinja2

from keras_shift.cli.folder import RECORDS, Folder
from keras_shift.cli.report import build, formats, plotting, provenance
from keras_shift.cli.report.blocks import Figure, Section

from ..papers.kinds import reporters
from .headline import HEADLINES

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "results.md"

_NOTICE = "<!-- Built from results/ by `python -m benchmarks.results_page`. Edit it there. -->\n"
_INSERT = re.compile(r"^(<!-- results/([\w-]+): (.*) -->\n)(?s:.*?)^<!-- end -->", re.MULTILINE)
# Our own methods come first, then the papers. A suite that is not named here follows them.
_ORDER = (
    *("forgetting", "backbones", "hospitals", "simple-models", "privacy", "flower"),
    *("keel", "drift", "adaptation", "verdicts"),
    *("c3-batchwise", "c3-foldwise", "label-noise"),
    *("norm-images", "norm-convergence", "norm-sensors", "norm-invariance"),
)


class _Findings:
    """What one suite's section may call."""

    def __init__(self, folder: Path, figures: dict[Path, Figure]) -> None:
        self._suite, self._figures = folder.name, figures
        self._records = Folder(folder).records()
        self._sections = build.findings(self._records, reporters())

    def tables(self, title: str = "") -> str:
        parts = []
        sections = [section for section in self._titled(title) if section.words()]
        for section in sections:
            if len(sections) > 1:
                parts.append(f"### {formats.markdown_text(section.title)}")
            parts.append(formats.markdown(section.words()))
        return "\n\n".join(parts)

    def figure(self, name: str, title: str = "") -> str:
        for block in (block for section in self._titled(title) for block in section.blocks):
            if isinstance(block, Figure) and block.name == name:
                path = f"results/{build.slug(f'{self._suite} {title} {name}')}.png"
                self._figures[PAGE.parent / path] = block
                return formats.markdown([block], {block: formats.Picture(path, b"")})
        raise LookupError(f"The records of {self._suite} give no figure named {name!r}.")

    def headline(self) -> str:
        return formats.markdown([HEADLINES[self._suite](self._records)])

    def provenance(self) -> str:
        sections = [
            provenance.environment(self._records),
            *build.left_out(self._records, reporters()),
        ]
        text = formats.markdown([block for section in sections for block in section.blocks])
        command = f"keras-shift run {self._suite} --scale cpu --out results/{self._suite}"
        if self._suite == "speed":
            command = "python -m benchmarks.speed --out results/speed"
        return f"```sh\n{command}\n```\n\n{text}".strip()

    def _titled(self, title: str) -> list[Section]:
        if sections := [each for each in self._sections if each.title.startswith(title)]:
            return sections
        raise LookupError(f"The records of {self._suite} give no section that starts {title!r}.")


def _place(section: Path) -> tuple[int, str]:
    suite = section.parent.name
    return (_ORDER.index(suite) if suite in _ORDER else len(_ORDER)), suite


def render() -> tuple[dict[Path, str], dict[Path, Figure]]:
    """The text of each page, and the figures that they show."""
    figures: dict[Path, Figure] = {}
    findings = functools.cache(lambda folder: _Findings(folder, figures))

    def filled(text: str, folder: Path) -> str:
        found = findings(folder)
        template = jinja2.Template(text, undefined=jinja2.StrictUndefined)
        return template.render(
            tables=found.tables,
            figure=found.figure,
            headline=found.headline,
            provenance=found.provenance,
        )

    def inserted(match: re.Match[str]) -> str:
        folder = ROOT / "results" / match[2]
        if not (folder / RECORDS).exists():
            return match[0]
        return f"{match[1]}\n{filled('{{' + match[3] + '}}', folder)}\n\n<!-- end -->"

    parts = [(ROOT / "results" / "introduction.md").read_text(encoding="utf-8")]
    for path in sorted(ROOT.glob("results/*/section.md"), key=_place):
        parts.append(filled(path.read_text("utf-8"), path.parent))
    pages = {PAGE: _NOTICE + "\n\n".join(part.strip() for part in parts) + "\n"}
    for path in sorted({ROOT / "README.md", *PAGE.parent.glob("*.md")} - {PAGE}):
        pages[path] = _INSERT.sub(inserted, path.read_text("utf-8"))
    return pages, figures


def main() -> None:
    pages, figures = render()
    for path, text in pages.items():
        path.write_text(text, encoding="utf-8")
    for path in set(PAGE.parent.glob("results/*.png")) - figures.keys():
        path.unlink()
    for path, figure in figures.items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(plotting.png(figure.draw))
