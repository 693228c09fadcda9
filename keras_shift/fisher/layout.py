"""Which blocks a network's Fisher is kept in. Blocks that hold something stay as they are."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..aliases import Key
from .posterior import Posterior
from .structures import Block, Diagonal, Full, Kronecker, kronecker
from .structures.block import count_parameters
from .taps import Tap, candidate_taps
from .weights import Weights

_AUTO_FULL_PARAMETERS = 2048


def covering(posterior: Posterior, weights: Weights, structure: str) -> Posterior:
    """`posterior` with empty blocks for the trainable weights that it lacks.

    They are anchored where they are. It is the same object, if it lacks none.
    """
    covered = posterior.shapes
    folded = [adapter for key, adapter in weights.adapters.items() if key in covered]
    held = set(weights.keys(part for adapter in folded for part in (adapter.a, adapter.b)))
    new = [key for key in weights.trainable if key not in covered and key not in held]
    if not new:
        return posterior
    both = weights.shapes(key for key in weights.variables if key in covered or key in new)
    blocks = posterior.blocks
    if structure == "auto":
        is_small = count_parameters(both) <= _AUTO_FULL_PARAMETERS
        structure = "full" if is_small and all(b.kind == "full" for b in blocks) else "kronecker"
    if structure == "full":
        whole = Full.zeros(both)
        blocks = (blocks[0].over(both) if blocks else whole,)
    else:
        if structure == "kronecker":
            blocks += _factored(weights, new, blocks)
        factored = {key for block in blocks for key in block.shapes}
        blocks += tuple(Diagonal.zeros(key, both[key]) for key in new if key not in factored)
    anchor = weights.read([*new, *weights.statistics()]) | posterior.anchor
    return replace(posterior, anchor=anchor, blocks=blocks)


def outgrown(posterior: Posterior, weights: Weights, structure: str) -> Posterior:
    """`posterior` with Kronecker factors, if its full matrix has become too large for "auto"."""
    is_small = count_parameters(posterior.shapes) <= _AUTO_FULL_PARAMETERS
    if structure != "auto" or is_small or posterior.blocks[0].kind != "full":
        return posterior
    (full,), blocks = posterior.blocks, []
    for block in covering(Posterior(), weights, "kronecker").blocks:
        part = full.over(block.shapes)
        arrays = {"squares": part.diagonal().reshape(block.arrays["squares"].shape)}
        if isinstance(block, Kronecker):
            matrix = part.arrays["matrix"].reshape(arrays["squares"].shape * 2)
            arrays |= {"inputs": np.einsum("iuju", matrix), "outputs": np.einsum("iuiv", matrix)}
        blocks.append(replace(block, arrays=arrays))
    return replace(posterior, blocks=tuple(blocks))


def _factored(weights: Weights, keys: list[Key], present: Sequence[Block]) -> tuple[Block, ...]:
    """Kronecker blocks for the layers whose factors fit the limits, cheapest first."""
    taps = candidate_taps(weights.network, [weights.variables[key] for key in keys])
    order = {key: position for position, key in enumerate(keys)}
    matrices = sorted(
        (matrix for tap in taps for matrix in tap.matrices),
        key=lambda m: (m.fan_in**2 + m.units**2, order[weights.key(m.weights[0])]),
    )
    factored = [block.arrays for block in present if isinstance(block, Kronecker)]
    floats = sum(arrays["inputs"].size + arrays["outputs"].size for arrays in factored)
    blocks: list[Block] = []
    for matrix in matrices:
        shapes = weights.shapes(weights.keys(matrix.weights))
        is_shared = any(key in block.shapes for block in blocks for key in shapes)
        if max(matrix.fan_in, matrix.units) <= kronecker.MAX_SIDE and not is_shared:
            floats += matrix.fan_in**2 + matrix.units**2
            if floats <= kronecker.MAX_FLOATS:
                blocks.append(Kronecker.zeros(shapes, matrix.units))
    return tuple(blocks)


def measurable(posterior: Posterior, weights: Weights, taps: Sequence[Tap]) -> Posterior:
    """`posterior` with diagonals in place of the factors that `taps` cannot measure.

    Those are tied weights and layers inside a loop. The same object, if there are none.
    """
    tapped = [weights.keys(matrix.weights) for tap in taps for matrix in tap.matrices]
    lost = [b for b in posterior.blocks if b.kind == "kronecker" and list(b.shapes) not in tapped]
    if not lost:
        return posterior
    diagonals = [
        Diagonal({key: block.shapes[key]}, {"squares": squares.numpy()})
        for block in lost
        for key, squares in block.split(block.diagonal()).items()
    ]
    kept = [block for block in posterior.blocks if all(block is not other for other in lost)]
    return replace(posterior, blocks=(*kept, *diagonals))
