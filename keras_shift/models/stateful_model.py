"""A model around a network, whose whole state can be read, restored, saved and loaded."""

import warnings
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from ..aliases import State, Tree
from ..arguments import check_count
from ..compat import internals
from ..compat.replicated_model import ReplicatedModel
from ..compat.variables import value_of
from ..files import written_atomically
from ..fisher.weights import named_weights
from ..states import section, under, without
from ..versions import stamped, unstamped
from . import format_1

_COUNTERS = ("fragments_seen", "strength", "rows", "epochs_seen", "steps_seen")


class _Loading:
    """Arrays on their way in from a file. A plain object, which Keras does not track."""

    arrays: State | None = None


class StatefulModel(ReplicatedModel):
    """The wrapping and the saved format that the package's models share.

    A subclass extends `settings` with its constructor's arguments, and `_own_state` and
    `_restore_own` with what it keeps beside its variables.
    """

    def __init__(self, network: keras.Model, seed: int | None = None, **kwargs: Any) -> None:
        if not isinstance(network, keras.Layer):
            raise TypeError(f"`network` must be a Keras model. Received: {type(network).__name__}")
        # `compile` adds loss scaling only if the outermost model's policy asks for it.
        policies = {layer.dtype_policy.name for layer in internals.all_layers(network)}
        kwargs.setdefault("dtype", "mixed_float16" if "mixed_float16" in policies else None)
        super().__init__(autocast=False, **kwargs)
        self.network = network
        self.seed = None if seed is None else check_count("seed", seed, least=0)
        self._fragments_seen = internals.add_state(self, "fragments_seen", dtype="int64")
        self._drawn_seed = -1  # stands in for `seed` in shuffling, once it has been drawn
        self._loading = _Loading()
        self._after_loading = internals.AfterLoading(self._finish_loading)

    def build(self, input_shape: Any) -> None:
        if not self.network.built:
            self.network(keras.tree.map_shape_structure(keras.KerasTensor, input_shape))

    def call(self, inputs: Tree, training: bool | None = None) -> Tree:
        return self.network(inputs, training=training)

    def predict_step(self, data: Tree) -> Tree:
        own = getattr(type(self.network), "predict_step", keras.Model.predict_step)
        is_stock = own is keras.Model.predict_step
        return super().predict_step(data) if is_stock else self.network.predict_step(data)

    @property
    def output_names(self) -> list[str] | None:
        """Lets `compile` and `fit` take dictionaries keyed by the network's output names."""
        return getattr(self.network, "output_names", None)

    def settings(self) -> dict[str, Any]:
        """The arguments that make a model like this one around another network."""
        return {"seed": self.seed}

    # State

    def _own_variables(self) -> dict[str, keras.Variable]:
        """Ours go by their names, and a subclass's by their positions."""
        own = enumerate(internals.own_weights(self))
        return {v.name if v.name in _COUNTERS else f"own:{i}": v for i, v in own}

    def _other_variables(self) -> dict[str, keras.Variable]:
        """The network's, then the optimizer's, in Keras's order."""
        names = {id(v): f"weight:{key}" for key, v in named_weights(self.network).items()}
        own = set(map(id, internals.own_weights(self)))
        inner = [variable for variable in self.variables if id(variable) not in own]
        named = {names.get(id(v), f"random:{i}"): v for i, v in enumerate(inner)}
        is_built = self.compiled and self.optimizer is not None and self.optimizer.built
        return named | under(
            "optimizer", dict(enumerate(self.optimizer.variables if is_built else ()))
        )

    def _own_state(self) -> State:
        """What a file holds beside the network and the optimizer."""
        state = {name: value_of(v) for name, v in self._own_variables().items()}
        return state | {"drawn_seed": np.array(self._drawn_seed)}

    def _restore_own(self, state: State) -> None:
        for name, variable in self._own_variables().items():
            variable.assign(state[name])
        self._drawn_seed = int(state["drawn_seed"])

    def _state(self) -> State:
        others = {name: value_of(v) for name, v in self._other_variables().items()}
        return self._own_state() | others

    def _restore(self, state: State) -> None:
        for name, variable in self._other_variables().items():
            variable.assign(state[name])
        self._restore_own(state)

    # Saving

    def save(self, filepath: Any, overwrite: bool = True, **kwargs: Any) -> None:
        """Save as Keras does. A local `.keras` file is replaced whole or not at all."""
        path = str(filepath)
        with warnings.catch_warnings():
            if self.network.built:  # the model around it has nothing to lose before its first fit
                warnings.filterwarnings("ignore", "You are saving a model that has not yet been")
            if not overwrite or kwargs or "://" in path or not path.endswith(".keras"):
                super().save(filepath, overwrite=overwrite, **kwargs)
                return
            with written_atomically(Path(path)) as draft:
                super().save(draft)

    def save_own_variables(self, store: Any) -> None:
        # Keras saves LoRA folded into its kernel, and the adapter as zeros, which never train.
        parts = {id(part) for each in internals.adapters(self.network) for part in each[:3]}
        lora = {k: w.numpy() for k, w in named_weights(self.network).items() if id(w) in parts}
        for name, array in (self._saved_state() | under("lora", lora) | stamped({})).items():
            store[name] = array

    def _saved_state(self) -> State:
        return self._own_state()

    def load_own_variables(self, store: Any) -> None:
        self._loading.arrays = {name: np.asarray(store[name]) for name in store.keys()}  # noqa: SIM118

    def _finish_loading(self) -> None:
        arrays, self._loading.arrays = self._loading.arrays, None
        if arrays is None:
            return
        state = unstamped(arrays) if "format_version" in arrays else self._from_format_1(arrays)
        weights = named_weights(self.network)
        for key, value in section(state, "lora").items():
            weights[key].assign(value)
        self._restore_own(without(state, "lora"))

    def _from_format_1(self, arrays: State) -> State:
        """The state in a format 1 file, once its network is loaded, or in a format 1 backup."""
        return format_1.named(arrays, self._own_variables(), self._other_variables())

    def get_config(self) -> dict[str, Any]:
        network = keras.saving.serialize_keras_object(self.network)
        own = {"name": self.name, "dtype": self.dtype_policy.name, "network": network}
        return stamped(own | self.settings())

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = unstamped(config)
        network = keras.saving.deserialize_keras_object(config.pop("network"), custom_objects)
        return cls(network, **config)

    def build_from_config(self, config: dict[str, Any]) -> None:
        self.build(config["input_shape"])  # Keras's own would hide the reason for a failure
