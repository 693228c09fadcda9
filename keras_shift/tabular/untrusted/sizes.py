"""Holding what a file makes us allocate to what it really stores."""

import contextlib
import io
import math
import threading
from collections.abc import Iterator
from typing import Any

import h5py
import keras

from ...compat import graphs, internals
from ...data.tables.limits import MEBIBYTE
from ...models.distributed_model import DistributedModel

_UNSTORED_VALUES = 2**22  # adapters, metrics and the like, for which a file may hold nothing
_VALUES_OF_A_ROW = 2**28  # 1 GiB, at any one place in the network
_BUILDING = threading.RLock()


def stored_values(weights: bytes) -> int:
    """How many values an HDF5 file's arrays hold. Raises `ValueError` if it only declares them."""
    with h5py.File(io.BytesIO(weights), "r") as file:
        arrays = list(_arrays(file))
        if (declared := sum(array.nbytes for array in arrays)) > len(weights):
            raise ValueError(
                f"it declares {declared / MEBIBYTE:,.1f} MiB of arrays, and stores "
                f"{len(weights) / MEBIBYTE:,.1f} MiB."
            )
        return sum(array.size for array in arrays)


def _arrays(group: h5py.Group) -> Iterator[h5py.Dataset]:
    """Keras writes a tree of plain numbers. All else can repeat an array, or reach another file."""
    for name in group:
        is_own = isinstance(group.get(name, getlink=True), h5py.HardLink)
        if not is_own or h5py.h5o.get_info((item := group[name]).id).rc > 1:
            raise ValueError("its weights hold a link.")
        if isinstance(item, h5py.Group):
            yield from _arrays(item)
        elif item.external or item.is_virtual or item.chunks or item.dtype.hasobject:
            raise ValueError("its weights hold an array that is packed, or stored elsewhere.")
        else:
            yield item


@contextlib.contextmanager
def weights_limited_to(values: int) -> Iterator[None]:
    """Refuse to make more weights than this: Keras builds every layer before it reads the first."""
    made, thread = 0, threading.current_thread()

    def add_weight(layer: keras.Layer, *args: Any, **kwargs: Any) -> Any:
        nonlocal made
        # Our models size their own state by the network, and leave it out of a file while empty.
        if threading.current_thread() is thread and not isinstance(layer, DistributedModel):
            made += _count(kwargs.get("shape", args[0] if args else None) or ())
            if made > 2 * values + _UNSTORED_VALUES:  # some layers are built twice
                raise ValueError(f"its layers ask for {made:,} weights, and it holds {values:,}.")
        return stock(layer, *args, **kwargs)

    with _BUILDING:
        stock, keras.Layer.add_weight = keras.Layer.add_weight, add_weight
        try:
            yield
        finally:
            keras.Layer.add_weight = stock


def check_row(network: keras.Layer, shape: tuple[int, ...]) -> None:
    """Refuse a network in which one row of this shape grows vast, before any row is run."""
    shapes = [shape]
    if _count(shape) <= _VALUES_OF_A_ROW and not network.built:
        network(keras.KerasTensor((None, *shape)))
    for layer in internals.all_layers(network):
        shapes += [each.shape for step in graphs.steps_of(layer) for each in step.outputs]
    if (most := max(map(_count, shapes))) > _VALUES_OF_A_ROW:
        raise ValueError(f"its network takes {most:,} values for one row.")


def _count(shape: Any) -> int:
    return math.prod(abs(int(size)) for size in shape if size is not None)
