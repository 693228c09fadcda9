"""Run the tutorials, and put what they print and draw into the manual.

Run it as `python tools/build_tutorials.py [PAGE ...]`. A `text` block right after a `python` block
shows what that code prints. The pictures that a page's code saves go to docs/tutorial.
"""

import contextlib
import io
import re
import sys
import tempfile
from pathlib import Path

from PIL import Image

DOCS = Path(__file__).resolve().parents[1] / "docs"
PICTURES = DOCS / "tutorial"
TUTORIALS = sorted(DOCS.glob("tutorial-*.md"))
# A block marked `py` is a sketch, and is not run.
BLOCK = re.compile(r"(?ms)(^```python\n(?P<code>.*?)^```\n)(?P<output>\n```text\n.*?^```\n)?")


def run(page: Path) -> str:
    """Run a page's code in the working folder, and return the page with what that printed."""
    text = page.read_text(encoding="utf-8")
    names = {"__name__": "__main__"}

    def with_output(block: re.Match[str]) -> str:
        # Blank lines in front give a traceback the page's line numbers.
        code = "\n" * text.count("\n", 0, block.start("code")) + block["code"]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, page, "exec"), names)
        return f"{block[1]}\n```text\n{printed.getvalue()}```\n" if block["output"] else block[1]

    return BLOCK.sub(with_output, text)


def shrink(picture: Path, copy: Path) -> None:
    """A chart needs few colours, and is a third of the size with a palette."""
    with Image.open(picture) as image:
        image.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(copy, optimize=True)


def main(pages: list[Path]) -> None:
    PICTURES.mkdir(exist_ok=True)
    for page in pages:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            text = run(page)
            for picture in Path(folder).glob("*.png"):
                shrink(picture, PICTURES / picture.name)
        page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main([Path(page).resolve() for page in sys.argv[1:]] or TUTORIALS)
