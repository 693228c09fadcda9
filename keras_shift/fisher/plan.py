"""Deciding, from one trace of the network, which layers' taps can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from ..compat import internals, replicas
from ..compat.interception import intercepted
from ..layers import AdaptiveNormalization
from .taps import Call, Tap, candidate_taps

_TELLTALE_ROWS = 7919  # no other axis is likely to have this length


@dataclass(frozen=True)
class Plan:
    """How to get per-example gradients for `weights`."""

    weights: list[keras.Variable]
    taps: list[Tap]
    untapped: list[keras.Variable]
    batch_layers: list[keras.Layer]
    """Layers whose result for one row depends on the other rows, even at inference."""
    floats_per_example: int


def make_plan(network: keras.Layer, weights: Sequence[keras.Variable], input_spec: Any) -> Plan:
    """Keep a tap only if every use of its weights is a call on one row per example.

    That rules out tied weights, calls inside a recurrent loop and inputs folded into the batch.
    The network is traced, not run, with each good call cut off from its weights. A weight that
    still has a gradient is used somewhere else.
    """
    candidates = candidate_taps(network, weights)
    calls: dict[Tap, list[Call]] = {tap: [] for tap in candidates}
    owned = [weight for tap in candidates for weight in tap.weights]
    leaking: set[int] = set()

    def cut_off(tap: Tap, graph: tf.Graph, *args: Any, **kwargs: Any) -> tf.Tensor:
        call = tap.call(*args, **kwargs)
        inputs = keras.tree.flatten((args, kwargs.get("inputs")))[0]
        dense = isinstance(inputs, tf.Tensor)
        if not dense or call.output.graph is not graph or inputs.shape[0] != _TELLTALE_ROWS:
            return tap.finish(call.output)
        calls[tap].append(call)
        return tf.stop_gradient(call.output) + tf.cast(tf.reduce_sum(inputs), call.output.dtype)

    def trace(inputs: Any) -> None:
        graph = tf.constant(0).graph
        values = [replicas.first_copy(weight) for weight in owned]
        replacements = [(tap.layer, partial(cut_off, tap, graph)) for tap in candidates]
        with tf.GradientTape() as tape, intercepted(replacements):
            tape.watch(values)
            outputs = keras.tree.flatten(network(inputs, training=False))
        gradients = tape.gradient([t for t in outputs if t.dtype.is_floating], values)
        leaking.update(id(w) for w, g in zip(owned, gradients, strict=True) if g is not None)

    def telltale(spec: Any) -> Any:
        if spec is None:
            return None
        if isinstance(spec, tf.RaggedTensorSpec):
            return spec
        return type(spec)([_TELLTALE_ROWS, *spec.shape[1:]], spec.dtype)

    if candidates:
        spec = keras.tree.map_structure(telltale, input_spec)
        tf.function(trace, autograph=False).get_concrete_function(spec)
    owners = [id(weight) for weight in owned]
    taps = [
        tap
        for tap in candidates
        if calls[tap]
        and all(id(w) not in leaking and owners.count(id(w)) == 1 for w in tap.weights)
    ]
    tapped = {id(weight) for tap in taps for weight in tap.weights}
    return Plan(
        weights=list(weights),
        taps=taps,
        untapped=[weight for weight in weights if id(weight) not in tapped],
        batch_layers=[layer for layer in internals.all_layers(network) if _mixes_rows(layer)],
        floats_per_example=sum(tap.floats_per_example(calls[tap]) for tap in taps),
    )


def _mixes_rows(layer: keras.Layer) -> bool:
    return (
        isinstance(layer, AdaptiveNormalization) and layer.adaptive and layer.averaging == "batch"
    )
