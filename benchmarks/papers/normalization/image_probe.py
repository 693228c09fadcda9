"""The kind `norm-image-probe`: decoding the corruption from each variant's features."""

from dataclasses import dataclass

from . import images, probing
from .probing import columns, jobs, sections

__all__ = ["Entry", "columns", "jobs", "sections"]


@dataclass(frozen=True, kw_only=True)
class Entry(probing.Entry, images.Entry):
    """The keys of a probe, and of `norm-images`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.corruptions == "none":
            raise ValueError('the probe decodes corruptions, so corruptions cannot be "none".')
