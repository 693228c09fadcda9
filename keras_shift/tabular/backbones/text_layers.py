"""The layers between a table's row and a text backbone, and the one after it.

`keras.ops` has no strings, so the first two use TensorFlow's, which XLA cannot compile.
"""

from collections.abc import Sequence
from typing import Any, Self

import keras
import tensorflow as tf
from keras import ops

from ...data.tables.coding import BYTE_VALUES, TEXT_BYTES

_CHARACTERS = [b"", *(bytes([value]) for value in range(1, BYTE_VALUES))]


@keras.saving.register_keras_serializable(package="keras_shift")
class Text(keras.Layer):
    """Each row's text columns, whose bytes begin at `starts`, as one string."""

    def __init__(self, starts: Sequence[int], **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.starts, self.supports_jit = tuple(starts), False

    def call(self, x: Any) -> Any:
        texts = []
        for start in self.starts:
            values = tf.cast(x[:, start : start + TEXT_BYTES] * BYTE_VALUES, tf.int32)
            characters = tf.gather(_CHARACTERS, tf.clip_by_value(values, 0, BYTE_VALUES - 1))
            texts.append(tf.strings.reduce_join(characters, axis=1))
        # A long text may have been cut in the middle of a character.
        return tf.strings.unicode_transcode(tf.strings.join(texts, " "), "UTF-8", "UTF-8", "ignore")

    def compute_output_spec(self, x: Any) -> keras.KerasTensor:
        return keras.KerasTensor(x.shape[:1], "string")

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"starts": self.starts}


@keras.saving.register_keras_serializable(package="keras_shift")
class BesideText(keras.Layer):
    """A row's other inputs: all but the text columns whose bytes begin at `starts`."""

    def __init__(self, starts: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.starts = tuple(starts)

    def places(self, width: int) -> list[int]:
        texts = {start + at for start in self.starts for at in range(TEXT_BYTES)}
        return [at for at in range(width) if at not in texts]

    def call(self, x: Any) -> Any:
        return ops.take(x, self.places(x.shape[1]), axis=1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"starts": self.starts}


@keras.saving.register_keras_serializable(package="keras_shift")
class Tokens(keras.Layer):
    """The inputs, by their `names`, that a KerasHub preprocessor makes of strings.

    They are only as long as the batch's longest text, since padding costs as much as words do.
    """

    def __init__(self, tokenizer: keras.Layer, names: Sequence[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.tokenizer, self.names, self.supports_jit = tokenizer, tuple(names), False

    def build(self, input_shape: Any) -> None:
        """The tokenizer builds itself when it is first called: a file gives its words last."""

    def call(self, texts: Any) -> dict[str, Any]:
        tokens = {name: ops.cast(each, "int32") for name, each in self.tokenizer(texts).items()}
        used = ops.max(tokens["padding_mask"], axis=0)
        length = ops.max(used * (ops.arange(ops.shape(used)[0]) + 1), initial=1)
        return {name: tokens[name][:, :length] for name in self.names}

    def compute_output_spec(self, texts: Any) -> dict[str, keras.KerasTensor]:
        return {name: keras.KerasTensor((texts.shape[0], None), "int32") for name in self.names}

    def get_config(self) -> dict[str, Any]:
        tokenizer = keras.saving.serialize_keras_object(self.tokenizer)
        return super().get_config() | {"tokenizer": tokenizer, "names": self.names}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        tokenizer = keras.saving.deserialize_keras_object(config["tokenizer"])
        return cls(**config | {"tokenizer": tokenizer})


@keras.saving.register_keras_serializable(package="keras_shift")
class MeanOfTokens(keras.Layer):
    """A sequence's mean, over the places that `present` marks or else those that Keras's mask does.

    An empty text gives zeros.
    """

    def call(self, sequence: Any, present: Any = None, mask: Any = None) -> Any:
        present = mask if present is None else present
        if present is None:
            return ops.sum(sequence, axis=1) / ops.cast(
                ops.maximum(ops.shape(sequence)[1], 1), sequence.dtype
            )
        weights = ops.expand_dims(ops.cast(present, sequence.dtype), -1)
        return ops.sum(sequence * weights, axis=1) / ops.maximum(ops.sum(weights, axis=1), 1)

    def compute_mask(self, inputs: Any, previous_mask: Any) -> None:
        return None

    def compute_output_spec(self, sequence: Any, *args: Any, **kwargs: Any) -> keras.KerasTensor:
        return keras.KerasTensor((sequence.shape[0], sequence.shape[-1]), self.compute_dtype)
