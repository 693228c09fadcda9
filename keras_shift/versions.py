"""This release, and the format version that every saved layer and model carries."""

from typing import Any

RELEASE = "0.2.0"
FORMAT_VERSION = 3
WRITER = "keras_shift_version"  # in a model's config: the release that saved it


def stamped(config: dict[str, Any]) -> dict[str, Any]:
    """Return `config` with the format version added. For `get_config`."""
    return {**config, "format_version": FORMAT_VERSION}


def unstamped(config: dict[str, Any]) -> dict[str, Any]:
    """Return `config` without its versions, refusing a newer format. For `from_config`."""
    config = dict(config)
    version, writer = config.pop("format_version", FORMAT_VERSION), config.pop(WRITER, None)
    if version > FORMAT_VERSION:
        release = f"keras-shift {writer}" if writer else "a later keras-shift"
        raise ValueError(
            f"This model was saved by {release} in format version {version}, but this release "
            f"reads up to version {FORMAT_VERSION}. Upgrade keras-shift to load it."
        )
    return config
