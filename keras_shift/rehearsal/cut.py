"""The cut, which splits a network into a body and a head. Moments are kept of what crosses it.

Gaussians of pixels are nothing like photographs, and tokens have none. A pretrained network's
pooled features are close to Gaussian. A cut at the inputs has no body.

Features travel as the inputs `{FEATURES: z}`. A model that gets those runs its head alone, so all
that works on inputs also works on features.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..aliases import Batch, Tree
from ..compat import internals, replicas
from ..compat.graphs import Step, steps_of
from ..compat.specs import Traces, as_tensors, spec_of
from ..compat.split_batch import SplitBatch
from ..layers import AdaptiveNormalization
from ..text import suggestion
from .moments import LOOKUPS

FEATURES = "keras_shift_features"

# Inputs are too large for moments beyond the first number of values, or beyond the second if the
# network is so large that it is likely to be pretrained.
_LARGE, _FAIRLY_LARGE, _LARGE_NETWORK = 2**16, 2**12, 2**20
_VALUES_AT_ONCE, _ROWS_AT_ONCE = 2**20, 128
_TRIAL_ROWS = 16

_NORMALIZATIONS = keras.layers.BatchNormalization, keras.layers.Normalization, AdaptiveNormalization


def are_features(x: Tree) -> bool:
    return isinstance(x, dict) and FEATURES in x


class Cut:
    """A network, split after one of the layers that every path goes through.

    Attributes:
        place: That layer's number among those, from 1. 0 is the inputs.
        name: The layer's, or `"inputs"`.
        head_weights: The `id` of each weight after the cut.
    """

    def __init__(self, network: keras.Layer, place: int = 0) -> None:
        self.network, self.place, self.name = network, place, "inputs"
        self.head_weights = set(map(id, network.weights))
        self._varies: dict[tuple[bool, ...], bool] = {}
        if place:
            steps = steps_of(network)
            position = [i for i, step in enumerate(steps) if step.split][place - 1]
            self._step, self.name = steps[position], steps[position].name
            before = {id(w) for step in steps[: position + 1] for w in _weights(step)}
            self.head_weights -= before

    @cached_property
    def _halves(self) -> tuple[keras.Model, keras.Model]:
        assert self._step.split is not None
        body, rest = self._step.split()
        z = keras.Input(batch_shape=body.output.shape, name=FEATURES)
        head = keras.Model({FEATURES: z}, rest(z))
        head.output_names = getattr(self.network, "output_names", None)
        return body, head

    @property
    def head(self) -> keras.Layer:
        """Takes what `features` gives."""
        return self._halves[1] if self.place else self.network

    def features(self, x: Tree, training: bool = False) -> Tree:
        """The body's output for the tensors `x`, unless they are features already."""
        if not self.place or are_features(x):
            return x
        return {FEATURES: tf.cast(self._halves[0](x, training=training), tf.float32)}

    @property
    def body_trains(self) -> bool:
        """Whether training changes the body's weights or moving statistics."""
        layers = internals.all_layers(self._halves[0]) if self.place else ()
        return any(w.trainable for w in self.body_weights) or any(
            layer.trainable and hasattr(layer, "moving_mean") for layer in layers
        )

    @property
    def body_weights(self) -> list[keras.Variable]:
        return [weight for weight in self.network.weights if id(weight) not in self.head_weights]

    def body_varies(self, x: Tree) -> bool:
        """Whether a row's features can differ from step to step, as augmentation makes them."""
        body = self._halves[0]
        if any(getattr(layer, "adaptive", False) for layer in internals.all_layers(body)):
            return True
        if len(body.variables) == len(body.weights):  # it has no random state
            return False
        if (
            mode := tuple(layer.trainable for layer in internals.all_layers(body))
        ) not in self._varies:
            # Dropout in a backbone that is called with `training=False` is never drawn.
            x = as_tensors(replicas.take(x, np.arange(_TRIAL_ROWS) % int(replicas.rows(x))))
            with keras.StatelessScope():
                plain, drawn = (self.features(x, training)[FEATURES] for training in (False, True))
            self._varies[mode] = not np.allclose(plain, drawn, rtol=1e-4, atol=1e-6)
        return self._varies[mode]

    # Outside a step

    def spec(self, batch: Batch) -> Batch:
        """That of a batch's features, from that of the batch."""
        if not self.place:
            return batch
        return {FEATURES: tf.TensorSpec([None, *self._step.outputs[0].shape[1:]])}, *batch[1:]

    def of_batch(self, batch: Any) -> Any:
        """A batch of arrays, which may be split between replicas, with features for its inputs."""
        if isinstance(batch, SplitBatch):
            parts = {replica: self.of_batch(part) for replica, part in batch.parts.items()}
            return replace(batch, spec=self.spec(batch.spec), parts=parts)
        x, *rest = batch
        if not self.place or are_features(x):
            return batch
        values = sum(math.prod(filter(None, leaf.shape[1:])) for leaf in keras.tree.flatten(x))
        step = int(np.clip(_VALUES_AT_ONCE // values, 1, _ROWS_AT_ONCE))
        pieces = (
            as_tensors(replicas.cut(x, i, i + step)) for i in range(0, int(replicas.rows(x)), step)
        )
        found = [self._traces.for_spec(spec_of(piece))(piece)[FEATURES].numpy() for piece in pieces]
        return {FEATURES: np.concatenate(found)}, *rest

    @cached_property
    def _traces(self) -> Traces:
        _ = self._halves  # made now, since a graph cannot be built inside a trace
        return Traces(lambda x: self.features(x))


def place_of(network: keras.Layer, name: str) -> int:
    """The place of the cut after the layer `name`."""
    steps = steps_of(network)
    named = [step for step in steps if name in (step.name, step.operation.name)]
    if not named:
        known = [step.name for step in steps if step.split]
        raise ValueError(
            f"`rehearsal_at` names no layer on the main path of the network: {name!r}."
            f"{suggestion(name, known)} It must be a Functional or Sequential model, and the layer "
            "must not be hidden in one with a `call` of its own."
        )
    if (step := named[-1]).split is None:
        raise ValueError(
            f"The network cannot be cut after {name!r}, since {step.bypass or 'the next layer'!r} "
            "also takes something from before or beside it. Give `rehearsal_at` a layer that every "
            "path goes through, such as the pooling."
        )
    place = [id(each) for each in steps if each.split].index(id(step)) + 1
    if not Cut(network, place).head_weights or None in step.outputs[0].shape[1:]:
        raise ValueError(
            f"`rehearsal_at` needs a layer whose output has a fixed shape, and weights after "
            f"it. {name!r} does not: name the pooling before the last Dense layer."
        )
    return place


def pooled_place(network: keras.Layer, input_shape: Any = None) -> int:
    """That of the first flat features after the body, if the inputs do not suit moments. Or 0."""
    steps = steps_of(network)
    if not steps or not (
        _takes_tokens(steps) or _is_large(network, input_shape) or _has_frozen(steps)
    ):
        return 0
    place, found = 0, 0
    for position, step in enumerate(steps):
        is_flat = all(len(t.shape) == 2 and t.shape[1] and "float" in t.dtype for t in step.outputs)
        if not is_flat or _has_frozen([step]) or _takes_tokens([step]):
            found = 0
        place += step.split is not None
        if not found and step.split and is_flat:
            has_head = any(w.trainable for later in steps[position + 1 :] for w in _weights(later))
            found = place * has_head
    return found


def _layers(step: Step) -> list[keras.Layer]:
    return internals.all_layers(step.operation) if isinstance(step.operation, keras.Layer) else []


def _weights(step: Step) -> list[keras.Variable]:
    return [weight for layer in _layers(step) for weight in internals.own_weights(layer)]


def _has_frozen(steps: Sequence[Step]) -> bool:
    """Normalization is often frozen for other reasons."""
    return any(
        (own := internals.own_weights(layer)) and not any(weight.trainable for weight in own)
        for step in steps
        for layer in _layers(step)
        if not isinstance(layer, _NORMALIZATIONS)
    )


def _takes_tokens(steps: Sequence[Step]) -> bool:
    kinds = *LOOKUPS, keras.layers.TextVectorization
    return any(isinstance(layer, kinds) for step in steps for layer in _layers(step))


def _is_large(network: keras.Layer, input_shape: Any) -> bool:
    """A network may take pictures of any size, so the `input_shape` of its data decides."""
    inputs = network.inputs
    if input_shape is not None:
        inputs = keras.tree.flatten(keras.tree.map_shape_structure(keras.KerasTensor, input_shape))
    pictures = [x.shape[1:] for x in inputs if len(x.shape) > 3]
    values = sum(_LARGE if None in shape else math.prod(shape) for shape in pictures)
    return values > _LARGE or (values > _FAIRLY_LARGE and network.count_params() > _LARGE_NETWORK)
