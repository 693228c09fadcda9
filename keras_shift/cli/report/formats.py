"""HTML, Markdown and LaTeX. Each is a template and a way to escape text.

The escaping is applied to every value that a template prints, so none can be forgotten.
"""

import base64
import html
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from ..text import printable
from .blocks import Block, Code, Figure, Paragraph, Section, Table


@dataclass(frozen=True)
class Picture:
    """A drawn figure, and its path within the results folder."""

    path: str
    png: bytes

    @property
    def data_url(self) -> str:
        return f"data:image/png;base64,{base64.b64encode(self.png).decode()}"


class _Verbatim(str):
    """A line of Markdown's indented code, in which no character has a meaning."""


def render(name: str, sections: Sequence[Section], pictures: Mapping[Figure, Picture]) -> str:
    """The text of `report.html`, `report.md` or `tables.tex`."""
    return _template(name).render(sections=sections, pictures=pictures)


def markdown(blocks: Sequence[Block], pictures: Mapping[Figure, Picture] | None = None) -> str:
    return _template("blocks.md").render(blocks=blocks, pictures=pictures).strip()


def _template(name: str) -> jinja2.Template:
    escape = _ESCAPES[Path(name).suffix]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        finalize=lambda value: (
            value if isinstance(value, _Verbatim) else escape(printable(str(value)))
        ),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["verbatim"] = lambda text: _Verbatim(printable(text))
    for kind in (Paragraph, Code, Table):
        environment.tests[kind.__name__.lower()] = kind.__instancecheck__
    return environment.get_template(f"{name}.jinja")


def markdown_text(text: str) -> str:
    # An underscore within a word, and a hyphen or a stop within a line, mean nothing.
    text = re.sub(r"[\\`*\[\]<>|#~$&]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return re.sub(r"^(\s*\d*)([-+.)])(?=\s|$|-)", r"\1\\\2", text)


_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # A bracket or a star after a row's \\ would be read as its argument.
    **{character: f"{{{character}}}" for character in "[]*`"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "²": r"\textsuperscript{2}",
    "³": r"\textsuperscript{3}",
    "…": r"\ldots{}",
    "–": "--",
    "−": "$-$",
    "λ": r"$\lambda$",
}


def _latex(text: str) -> str:
    # pdfLaTeX stops at a letter that it has no font for; these are the ones that it always has.
    return "".join(
        _LATEX.get(character)
        or (character if _is_latin(character) else f"{{[}}U+{ord(character):04X}{{]}}")
        for character in unicodedata.normalize("NFC", text)
    )


def _is_latin(character: str) -> bool:
    base = unicodedata.normalize("NFD", character)[0]
    return (base.isascii() and character < "\u0180") or character in "ßæÆøØœŒłŁ°µ£€"


_ESCAPES: dict[str, Callable[[str], str]] = {
    ".html": html.escape,
    ".md": markdown_text,
    ".tex": _latex,
}
