"""Rebuild docs/results.md from the committed records: `python -m benchmarks.results_page`.

The page is `results/introduction.md`, then each `results/SUITE/section.md`. A section is prose,
and draws every figure of ours from `results/SUITE/records.jsonl` by these calls:

- `{{ tables() }}`: what the terminal shows. `{{ tables("Gain") }}` keeps to the report's sections
  whose titles start so.
- `{{ figure("name") }}` or `{{ figure("name", "Title") }}`: the first picture of that name.
- `{{ provenance() }}`: the command, the machine, and the runs without a result.
"""

from pathlib import Path

import jinja2

from .folder import Folder
from .papers.kinds import reporters
from .report import build, formats, plotting, provenance
from .report.blocks import Figure, Section

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "results.md"

_NOTICE = "<!-- Built from results/ by `python -m benchmarks.results_page`. Edit it there. -->\n"
_LAST = ("norm-convergence", "norm-invariance")  # they build on the other sections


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

    def provenance(self) -> str:
        sections = [
            provenance.environment(self._records),
            *build.left_out(self._records, reporters()),
        ]
        text = formats.markdown([block for section in sections for block in section.blocks])
        command = f"keras-shift run {self._suite} --scale cpu --out results/{self._suite}"
        return f"```sh\n{command}\n```\n\n{text}".strip()

    def _titled(self, title: str) -> list[Section]:
        if sections := [each for each in self._sections if each.title.startswith(title)]:
            return sections
        raise LookupError(f"The records of {self._suite} give no section that starts {title!r}.")


def _place(section: Path) -> tuple[int, str]:
    suite = section.parent.name
    return (_LAST.index(suite) if suite in _LAST else -1), suite


def render() -> tuple[str, dict[Path, Figure]]:
    """The page's text, and the figures that it shows."""
    figures: dict[Path, Figure] = {}
    parts = [(ROOT / "results" / "introduction.md").read_text(encoding="utf-8")]
    for path in sorted(ROOT.glob("results/*/section.md"), key=_place):
        found = _Findings(path.parent, figures)
        template = jinja2.Template(path.read_text("utf-8"), undefined=jinja2.StrictUndefined)
        parts.append(
            template.render(tables=found.tables, figure=found.figure, provenance=found.provenance)
        )
    return _NOTICE + "\n\n".join(part.strip() for part in parts) + "\n", figures


def main() -> None:
    text, figures = render()
    PAGE.write_text(text, encoding="utf-8")
    for path in set(PAGE.parent.glob("results/*.png")) - figures.keys():
        path.unlink()
    for path, figure in figures.items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(plotting.png(figure.draw))


if __name__ == "__main__":
    main()
