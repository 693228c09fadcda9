"""Opening a model's file that someone else made."""

import importlib
import json
import zipfile
import zlib
from pathlib import Path
from types import ModuleType
from typing import Any

import keras
import numpy as np

from ..data import DataError
from ..data.tables import limits
from ..text import suggestion
from ..wording import option

_LARGEST_CONFIG = 256 * limits.MEBIBYTE
_COPY_AGAIN = "Copy it again from where it was made."


def load(path: Path, model_class: type) -> Any:
    """The model in a `.keras` file, which must be of this class, whole and finite."""
    saved_class = _saved_class(path)
    if not issubclass(keras.saving.get_registered_object(saved_class) or object, model_class):
        raise DataError(
            f"{path} holds a Keras model that knows no columns or classes. To start from its "
            f"network, give that to {option('TabularModel.start')} as {option('network')}."
        )
    try:
        model = keras.saving.load_model(path, safe_mode=True)
        probe = np.zeros((1, *model.coding.shape), np.float32)
        shape = np.shape(model.network(probe))
    except Exception as error:  # Keras passes on whatever its layers and h5py raise
        raise DataError(f"{path} cannot be opened: {cause(error)}") from error
    classes = len(model.coding.class_names)
    if len(shape) != 2 or shape[1] < classes or (not classes and shape[1] != 1):
        raise DataError(f"{path} is damaged: its network does not fit its coding. {_COPY_AGAIN}")
    if not all(np.isfinite(np.asarray(weight, float)).all() for weight in model.network.weights):
        raise DataError(f"{path} is damaged: its weights are not finite. {_COPY_AGAIN}")
    return model


def _saved_class(path: Path) -> str:
    """The registered name of the file's model. Nothing is built, and every checksum is verified."""
    if not path.is_file():
        beside = [other.name for other in path.parent.glob("*.keras")]
        raise DataError(f"There is no file {path}.{suggestion(path.name, beside)}")
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(item.file_size for item in archive.infolist())
            limits.check_inflation(str(path), path.stat().st_size, unpacked)
            size = archive.getinfo("config.json").file_size
            limits.check(str(path), size, _LARGEST_CONFIG, "bytes of configuration")
            if archive.testzip() is not None:
                raise DataError(f"{path} is damaged: a checksum is wrong. {_COPY_AGAIN}")
            config = archive.read("config.json")
            name = json.loads(config)["registered_name"]
    except DataError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        KeyError,
        TypeError,
        ValueError,
        RuntimeError,
        EOFError,
    ):
        raise DataError(
            f"{path} is not a .keras file, or it is damaged or incomplete. A model comes from "
            f"{option('TabularModel.start')} or {option('TabularModel.trained_on')}."
        ) from None
    if path.suffix != ".keras":
        raise DataError(f"Keras opens only files whose name ends in .keras. Rename {path}.")
    if b'"module": "keras_hub.' in config:
        keras_hub(f"The backbone in {path}")
    return str(name)


def keras_hub(needed_by: str) -> ModuleType:
    """The optional package, or an error that says what to install."""
    try:
        return importlib.import_module("keras_hub")
    except ImportError as error:
        raise DataError(
            f'{needed_by} needs KerasHub: pip install "keras-shift[hub]" ({cause(error)})'
        ) from error


def cause(error: BaseException) -> str:
    """The innermost reason. Keras wraps it in a message that repeats the whole configuration."""
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    text = " ".join(str(error).split())
    if "safe_mode" in text or "unsafe_deserialization" in text:
        return "it holds code, such as a Lambda layer, which is never run from a file."
    return text[:300] or type(error).__name__
