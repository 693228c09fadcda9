"""Reading format 1, which stored a model's state by position. Nothing here may change.

Its files do not say which blocks the Fisher is in, so `_factored` repeats the rule of that release.
A saved model numbers its own variables from `0`. A backup numbers those, the network's and the
optimizer's from `variable_0`, and each strength's run does the same from `rival_RUN_0`.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from ..aliases import Key, State
from ..compat import internals
from ..fisher.posterior import Posterior
from ..fisher.structures import Block, Diagonal, Full, Kronecker
from ..fisher.weights import Weights
from ..states import checksum, section, under
from ..training.strength_search import with_runs
from .memory import Memory

Variables = Mapping[str, keras.Variable]

# What format 1 did not store. A model with no seed shuffled as with the seed 0.
_LACKING = {"drawn_seed": np.array(0), "rates": np.full(2, np.nan)}
_LINEAR = (keras.layers.Dense, keras.layers.Conv1D, keras.layers.Conv2D, keras.layers.Conv3D)
_MAX_SIDE, _MAX_FLOATS, _AUTO_FULL_PARAMETERS = 4097, 2**25, 2048


def named(arrays: State, own: Variables, others: Variables) -> State:
    """The state of a model that has no Fisher."""
    is_backup = "variable_0" in arrays
    values = iter(_numbered(arrays, "variable_" if is_backup else ""))
    state = _LACKING | _assigned(values, {**own, **others} if is_backup else own)
    _require_end(values)
    return state | {name: arrays[name] for name in arrays.keys() & {"row_weights"}}


class FisherReader:
    """Reads the state of a `FisherModel`.

    Args:
        weights: The network's weights.
        layout: That of the file's config: the `structure`, and the positions of the `weights` that
            it covers. A backup or a weights file has none, and had the model's `structure`.
        own, others: The model's variables by their names in a state, without the Fisher's.
    """

    def __init__(
        self, weights: Weights, layout: Any, structure: str, own: Variables, others: Variables
    ) -> None:
        self._weights, self._own, self._others = weights, own, others
        keys = list(weights.variables)
        covered = [keys[i] for i in layout["weights"]] if layout else weights.trainable
        self._shapes = weights.shapes(key for key in keys if key in covered)
        is_small = sum(map(math.prod, self._shapes.values())) <= _AUTO_FULL_PARAMETERS
        structure = layout["structure"] if layout else structure
        self._structure = {"auto": "full" if is_small else "kronecker"}.get(structure, structure)
        self._factored = _factored(weights, list(self._shapes))
        self._is_factored = np.ones(len(self._factored))

    def read(self, arrays: State) -> State:
        is_backup = "variable_0" in arrays
        if is_backup:
            state = self._state(_numbered(arrays, "variable_"), self._others)
        else:
            self._unfold_adapters(
                dict(zip(self._shapes, _numbered(arrays, "")[len(self._own) + 1 :], strict=False))
            )
            present = {name: np.asarray(v.numpy()) for name, v in self._others.items()}
            state = self._state(_numbered(arrays, ""), {}, present)
        runs = {}
        for run, strength in enumerate(arrays.get("rival_strengths", ())):
            try:
                runs[float(strength)] = self._state(
                    _numbered(arrays, f"rival_{run}_"), self._others
                )
            except ValueError:  # loaded without its optimizer, so the runs cannot go on
                runs = {}
        state = with_runs(state, runs)
        for name in ("before", "rebuilt"):
            if name in arrays:
                held = self._posterior(
                    section(state, "anchor"), arrays[name], iter(_numbered(arrays, f"{name}_"))
                )
                state |= under(f"rounds:{name}", section(_memory(held), "memory"))
        return state

    def _state(self, arrays: list[np.ndarray], others: Variables, present: Any = None) -> State:
        values = iter(arrays)
        state = _LACKING | _assigned(values, self._own) | (present or {})
        counts = _next(values, (3,))
        anchor = {key: _next(values, shape) for key, shape in self._shapes.items()}
        sums = list(itertools.islice(values, self._sum_count()))
        if self._structure == "kronecker":
            self._is_factored = _next(values, (len(self._factored),))
        state |= _assigned(values, others)
        _require_end(values)
        anchor |= {key: state[f"weight:{key}"] for key in self._weights.statistics()}
        return state | _memory(self._posterior(anchor, counts, iter(sums)))

    def _sum_count(self) -> int:
        if self._structure == "full":
            return 1
        return len(self._shapes) + 3 * len(self._factored) * (self._structure == "kronecker")

    def _posterior(
        self, anchor: State, counts: np.ndarray, sums: Iterator[np.ndarray]
    ) -> Posterior:
        posterior = Posterior(anchor, (), *map(float, counts[[0, 1, 2, 0]]))  # all real rows
        if self._structure == "full":
            size = sum(map(math.prod, self._shapes.values()))
            whole = Full(self._shapes, {"matrix": _next(sums, (size, size))})
            return replace(posterior, blocks=(whole,))
        squares = {key: _next(sums, shape) for key, shape in self._shapes.items()}
        blocks: list[Block] = []
        for keys, is_factored in zip(self._factored, self._is_factored, strict=True):
            if self._structure != "kronecker":
                break
            units = self._shapes[keys[0]][-1]
            stacked = np.concatenate([squares[key].reshape(-1, units) for key in keys])
            inputs, outputs = (_next(sums, (side, side)) for side in stacked.shape)
            _next(sums, ())  # the trace of either
            if is_factored or not posterior.fragments:
                arrays = {"inputs": inputs, "outputs": outputs, "squares": stacked}
                blocks.append(Kronecker({key: self._shapes[key] for key in keys}, arrays))
        rest = [key for key in squares if not any(key in block.shapes for block in blocks)]
        blocks += [Diagonal({key: self._shapes[key]}, {"squares": squares[key]}) for key in rest]
        return replace(posterior, blocks=tuple(blocks))

    def _unfold_adapters(self, anchor: State) -> None:
        """The file holds LoRA folded into its kernel, but the anchor still has the adapter."""
        weights = self._weights
        for key, adapter in weights.adapters.items():
            parts = weights.keys((adapter.a, adapter.b))
            if anchor.keys() >= set(parts) and not adapter.b.numpy().any():
                weights.write({part: anchor[part] for part in parts} | weights.read([key]))


def _memory(posterior: Posterior) -> State:
    """Format 1 did not tell its fragments apart, so one mark stands for them all."""
    marks = (checksum(posterior.anchor.values()),) if posterior.fragments else ()
    return Memory(posterior, marks=marks).to_state()


def _factored(weights: Weights, covered: list[Key]) -> list[list[Key]]:
    """The kernel and bias of each layer that had Kronecker factors, in the order of the file."""
    found = []
    for layer in internals.all_layers(weights.network):
        if layer.built and _is_plain_linear(layer) and weights.key(layer.kernel) in covered:
            keys = weights.keys(w for w in (layer.kernel, layer.bias) if w is not None)
            shapes = weights.shapes(key for key in keys if key in covered)
            sides = sum(math.prod(shape[:-1]) for shape in shapes.values()), layer.kernel.shape[-1]
            if max(sides) <= _MAX_SIDE:
                found.append((sides[0] ** 2 + sides[1] ** 2, covered.index(keys[0]), list(shapes)))
    found.sort()
    totals = itertools.accumulate(floats for floats, _, _ in found)
    return [keys for (_, _, keys), total in zip(found, totals, strict=True) if total <= _MAX_FLOATS]


def _is_plain_linear(layer: keras.Layer) -> bool:
    methods = "call", "convolution_op"
    return (
        any(
            isinstance(layer, kind)
            and all(getattr(type(layer), m, None) is getattr(kind, m, None) for m in methods)
            for kind in _LINEAR
        )
        and getattr(layer, "groups", 1) == 1
        and not layer.lora_enabled
        and not layer.quantization_mode
    )


def _numbered(arrays: State, prefix: str) -> list[np.ndarray]:
    names = (f"{prefix}{i}" for i in itertools.count())
    return [arrays[name] for name in itertools.takewhile(arrays.__contains__, names)]


def _assigned(values: Iterator[np.ndarray], variables: Variables) -> State:
    return {name: _next(values, tuple(variable.shape)) for name, variable in variables.items()}


def _next(values: Iterator[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    value = next(values, None)
    if value is None or value.shape != shape:
        raise ValueError(_MISMATCH)
    return value


def _require_end(values: Iterator[np.ndarray]) -> None:
    if next(values, None) is not None:
        raise ValueError(_MISMATCH)


_MISMATCH = (
    "The stored state does not fit this model. Give the model the network, the trainable layers "
    "and the `structure` that it had when it was saved."
)
