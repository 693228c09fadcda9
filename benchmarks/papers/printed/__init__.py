"""The figures that the papers print, one TOML file a paper, to show beside ours."""

import functools
import tomllib
from pathlib import Path
from typing import Any


@functools.cache
def figures(paper: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(f"{paper}.toml").read_text(encoding="utf-8"))
