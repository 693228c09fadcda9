"""The papers' 13 image datasets, from .npz files, tensorflow-datasets or their own layouts."""

from .catalog import IMAGE_NAMES, is_image_name
from .loading import is_available, load_images

__all__ = ["IMAGE_NAMES", "is_available", "is_image_name", "load_images"]
