"""The layer that holds a backbone."""

from typing import Any, Self

import keras

NAME = "backbone"


@keras.saving.register_keras_serializable(package="keras_shift")
class Pretrained(keras.Layer):
    """Calls a network as at inference, so that its dropout is off and a row's features are fixed.

    Up to Keras 3.15, a `training=False` in a Functional graph loses to the outer call.
    """

    def __init__(self, network: keras.Model, **kwargs: Any) -> None:
        super().__init__(**{"name": NAME, "autocast": False} | kwargs)
        self.network = network

    def build(self, input_shape: Any) -> None:
        if not self.network.built:  # a Sequential comes out of a file so
            self.network.build(input_shape)

    def call(self, inputs: Any) -> Any:
        return self.network(inputs, training=False)

    def compute_output_spec(self, inputs: Any) -> Any:
        return self.network.compute_output_spec(inputs)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"network": keras.saving.serialize_keras_object(self.network)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config | {"network": keras.saving.deserialize_keras_object(config["network"])})
