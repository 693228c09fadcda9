"""The format version that every saved layer and model carries in its config."""

from typing import Any

FORMAT_VERSION = 3


def stamped(config: dict[str, Any]) -> dict[str, Any]:
    """Return `config` with the format version added. For `get_config`."""
    return {**config, "format_version": FORMAT_VERSION}


def unstamped(config: dict[str, Any]) -> dict[str, Any]:
    """Return `config` without the format version, refusing a newer one. For `from_config`."""
    config = dict(config)
    version = config.pop("format_version", FORMAT_VERSION)
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in keras-shift's format version {version}, but this release "
            f"reads up to version {FORMAT_VERSION}. Upgrade keras-shift to load it."
        )
    return config
