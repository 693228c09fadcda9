"""What `--network` may name: hidden widths, one of our networks, or the user's own."""

import hashlib
import importlib
import inspect
import re
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..text import shortened

IMAGE_NETWORKS = ("convnet", "lenet", "small_resnet", "vgg19", "resnet50", "densenet121")
HELP = (
    f"hidden widths such as 100-100, linear, {', '.join(IMAGE_NETWORKS)}, "
    "FILE.keras or MODULE:FUNCTION"
)

Shape = tuple[int, ...]


def network_named(text: str) -> str:
    """A network's name as a run's settings spell it."""
    if is_users(text):
        return text
    name = text.lower().replace(",", "-")
    if name in ("linear", *IMAGE_NETWORKS) or re.fullmatch(r"[1-9][0-9]*(-[1-9][0-9]*)*", name):
        return name
    raise ValueError(f"a network is {HELP}; received {text!r}")


def is_users(network: str) -> bool:
    return is_file(network) or re.fullmatch(r".+:\w+", network) is not None


def is_file(network: str) -> bool:
    return network.endswith(".keras")


def hidden_widths(network: str) -> Shape | None:
    """The widths of our dense network's hidden layers, or `None` for any other network."""
    if network in IMAGE_NETWORKS or is_users(network):
        return None
    return () if network == "linear" else tuple(map(int, network.split("-")))


def checksum(network: str) -> str | None:
    """A digest of the file that defines a user's network, so that an edit makes new runs."""
    if not is_users(network):
        return None
    if is_file(network):
        source = users_file(network)
    else:
        function = inspect.unwrap(users_function(network))
        source = Path(inspect.getfile(getattr(function, "func", function)))
    with source.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def users_file(name: str) -> Path:
    if not Path(name).is_file():
        raise ValueError(f"--network: there is no file {name}.")
    return Path(name)


def users_function(network: str) -> Callable[..., Any]:
    module, _, name = network.rpartition(":")
    if "" not in sys.path:  # as for `python -m`: an installed command does not look here
        sys.path.append("")
    try:
        if module.endswith(".py"):
            names = runpy.run_path(module)
        else:
            names = vars(importlib.import_module(module))
    except Exception as error:  # the user's code may raise anything
        raise ValueError(f"--network: cannot import {module}: {cause(error)}") from error
    if not callable(names.get(name)):
        raise ValueError(f"--network: {module} has no function {name}.")
    return names[name]


def cause(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {shortened(first_line, 300)}"
