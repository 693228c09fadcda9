"""How a message names what the user can change: an argument here, and a flag in the command.

The name is spelt as the message is made. Nothing rewrites a finished one, which holds users' text.
"""

import contextlib
import json
from collections.abc import Callable, Iterator

Value = str | int | list[str] | None


def in_python(name: str, value: Value) -> str:
    if "." in name:
        return f"`{name}`"
    if value is None:
        return f"`{name}=`"
    return f"`{name}={value if isinstance(value, int) else json.dumps(value, ensure_ascii=False)}`"


_spell: Callable[[str, Value], str] = in_python


def option(name: str, value: Value = None) -> str:
    """An argument, with or without a value, or a `Class.method`, as the user would type it.

    Example:
        >>> print(option("task", "regression"), option("target"), option("TabularModel.start"))
        `task="regression"` `target=` `TabularModel.start`
    """
    return _spell(name, value)


@contextlib.contextmanager
def spelt_by(spell: Callable[[str, Value], str]) -> Iterator[None]:
    """Has `spell` answer for `option` in this block, in every thread."""
    global _spell
    before, _spell = _spell, spell
    try:
        yield
    finally:
        _spell = before
