"""The coding and the network as one SavedModel, from raw columns to predictions."""

import errno
import keyword
import re
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..compat import internals
from ..data import Coding, Column
from ..data.tables.cells.missing import no_value_numbers
from ..data.tables.scaler import KNEE
from ..files import folder_written_atomically
from . import served_cells

_GRAPH = "saved_model.pb"
_RESERVED = ("self", *keyword.kwlist)  # Python calls a signature by its inputs' names
_SIGNATURE = b"__inference_serve_"  # how TensorFlow names our function in that file


def input_names(coding: Coding) -> list[str]:
    """The signature's name for each column: its own, in the letters that TensorFlow allows."""
    names: list[str] = []
    for column in coding.columns:
        name = re.sub(r"^(?![A-Za-z])", "x", re.sub(r"[^A-Za-z0-9_]", "_", column.name))
        while name in _RESERVED or name.lower() in map(str.lower, names):
            name += "_"
        names.append(name)
    return names or ["inputs"]


def export(network: keras.Model, coding: Coding, from_logits: bool, path: Path) -> None:
    """Writes the folder whole or not at all. It replaces only an earlier export's files."""
    _check_is_free(path)
    names = input_names(coding)
    kinds = [tf.float32 if c.kind == "numeric" else tf.string for c in coding.columns]
    shape = (None,) if coding.columns else (None, *coding.shape)
    specs = {
        name: tf.TensorSpec(shape, kind, name)
        for name, kind in zip(names, kinds or [tf.float32], strict=True)
    }

    def serve(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        x = inputs[names[0]]
        if coding.columns:
            columns = zip(names, coding.columns, strict=True)
            x = _features({column: inputs[name] for name, column in columns}, coding)
        outputs = tf.cast(network(_scaled(x, coding), training=False), tf.float32)
        return _decoded(outputs, coding, from_logits)

    module = tf.Module()
    module.weights = [variable.value for variable in network.variables]
    module.vocabularies = _vocabularies(network)
    module.serve = tf.function(serve, input_signature=[specs], autograph=False)
    with folder_written_atomically(path, _GRAPH) as draft:
        try:
            tf.saved_model.save(module, str(draft), signatures=module.serve)
        except tf.errors.OpError as error:  # TensorFlow's own files raise no OSError
            reason = error.message.rpartition("; ")[2].partition(" [Op:")[0].strip()
            raise OSError(errno.EIO, reason) from error


def _check_is_free(path: Path) -> None:
    if (path / _GRAPH).is_file():
        if _SIGNATURE not in (path / _GRAPH).read_bytes():
            raise FileExistsError(f"{path} holds another program's SavedModel. Name a new folder.")
    elif any(path.iterdir()) if path.is_dir() else path.exists():
        versions = [int(each.name) for each in path.glob("*") if each.name.isdecimal()]
        example = f", such as {path / str(max(versions) + 1)}" if versions else ""
        raise FileExistsError(f"{path} exists and is no SavedModel. Name a new folder{example}.")


def _vocabularies(network: keras.Model) -> list[Any]:
    """A tokenizer's lookup tables, which are no variables."""
    held = (each for layer in internals.all_layers(network) for each in vars(layer).values())
    return [
        each for each in held if isinstance(each, tf.saved_model.experimental.TrackableResource)
    ]


def _features(cells: dict[Column, tf.Tensor], coding: Coding) -> tf.Tensor:
    """A table's unscaled `x`."""
    nominal = {column: each for column, each in cells.items() if column.kind == "nominal"}
    features = served_cells.one_hot(nominal, coding)
    for column, values in cells.items():
        if column.is_text:
            features[column] = served_cells.text_bytes(values, column, coding)
        elif column.kind == "numeric":
            codes = tf.constant(no_value_numbers(coding, column.name), tf.float32)
            is_missing = tf.reduce_any(values[:, None] == codes, axis=1)
            features[column] = tf.where(is_missing, np.nan, values)[:, None]
    return tf.concat([features[column] for column in cells], axis=1)


def _scaled(x: tf.Tensor, coding: Coding) -> tf.Tensor:
    """`Scaler.transform`, in TensorFlow's operations."""
    scaler, x = coding.scaler, tf.cast(x, tf.float64)
    places = coding.numeric
    flags = [
        tf.math.is_nan(x[:, places[name], None]) == if_empty for name, if_empty in coding.flags
    ]
    x = tf.where(scaler.log_, tf.sign(x) * tf.math.log1p(tf.abs(x)), x)
    z = (x - scaler.mean_) / scaler.scale_
    z = tf.where(tf.math.is_finite(z), z, tf.zeros_like(z))
    beyond = tf.nn.relu(tf.abs(z) - KNEE)
    drawn_in = tf.sign(z) * (KNEE + tf.math.log1p(beyond))
    parts = tf.where(beyond > 0, drawn_in, z), *flags
    return tf.concat([tf.cast(part, tf.float32) for part in parts], axis=-1)


def _decoded(outputs: tf.Tensor, coding: Coding, from_logits: bool) -> dict[str, Any]:
    if not coding.class_names:
        values = tf.cast(outputs[:, 0], tf.float64)
        return {"prediction": values * coding.target_scale + coding.target_mean}
    named = outputs[:, : len(coding.class_names)]
    probabilities = tf.nn.softmax(named if from_logits else tf.math.log(named + 1e-30))
    classes = tf.constant(coding.class_names)
    return {
        "prediction": tf.gather(classes, tf.argmax(probabilities, axis=1)),
        "probabilities": probabilities,
        "classes": tf.broadcast_to(classes, tf.shape(probabilities)),
    }
