"""Finding the tensors that a kernel can reach through addresses held in memory, which need not be arguments.

A number is taken for an address only if it lies inside a live numpy array or torch tensor. Nothing is rewritten, so
a wrong guess only sends the device a tensor that it doesn't need.
"""

import gc
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tritonrv.compiler.ir.interpreter import Array
from tritonrv.runtime.request import Extent

_CONTAINERS = (list, tuple, dict)
_LONGEST_CONTAINER = 1000  # the quick search of the callers' variables passes over containers of this length or more


def addresses_in(words: Array, known: Sequence[Extent]) -> Array:
    """Return those of the 64-bit words that point into this process's memory, but into no known extent."""
    with open("/proc/self/maps", "rb") as maps:
        edges = np.array([int(edge, 16) for line in maps for edge in line.split()[0].split(b"-")], np.uint64)
    # The edges are the start and the end of each mapping in turn, so a mapped address has an odd number before it.
    is_mapped = np.searchsorted(edges, words, side="right") % 2 == 1
    words = np.unique(words[is_mapped])
    for extent in known:
        words = words[(words < extent.start) | (words >= extent.end)]
    return words


def tensors_at(addresses: Array) -> list[Extent]:
    """Return the live tensors that hold any of these addresses, which must be sorted."""
    if not len(addresses):
        return []
    found = []
    for extent in live_extents():
        low, high = np.searchsorted(addresses, np.array([extent.start, extent.end], np.uint64))
        if low < high:
            found.append(extent)
            addresses = np.delete(addresses, slice(low, high))
            if not len(addresses):
                break
    return found


def live_extents() -> Iterator[Extent]:
    """Yield the memory of each live array and tensor, perhaps more than once.

    The callers' variables come first, since looking there is quick and nearly always enough.
    """
    variables: list[object] = []
    frame: Any = sys._getframe()
    while frame:
        variables += frame.f_locals.values()
        frame = frame.f_back
    yield from _extents_among(variables)
    # The collector lists no numpy array, so look at what the objects that it does list refer to.
    tracked = gc.get_objects()
    yield from _extents_among(tracked, into_tracked=False)
    yield from _extents_among(gc.get_referents(*tracked), into_tracked=False)


def _extents_among(objects: Iterable[Any], into_tracked: bool = True, depth: int = 3) -> Iterator[Extent]:
    """Yield the memory of the arrays and tensors among the objects, and inside those that are containers.

    Without `into_tracked`, it doesn't open the containers that the garbage collector lists, since the caller goes
    through those itself.
    """
    tensor = getattr(sys.modules.get("torch"), "Tensor", np.ndarray)
    for item in objects:
        kind = type(item)
        if issubclass(kind, np.ndarray):
            yield from _array_extent(item)
        elif issubclass(kind, tensor):
            yield from _tensor_extent(item)
        elif kind in _CONTAINERS and depth:
            should_open = len(item) < _LONGEST_CONTAINER if into_tracked else not gc.is_tracked(item)
            if should_open:
                yield from _extents_among(gc.get_referents(item), into_tracked, depth - 1)


def _array_extent(array: Array) -> Iterator[Extent]:
    while isinstance(array.base, np.ndarray):
        array = array.base
    if not array.dtype.hasobject:
        start, end = np.lib.array_utils.byte_bounds(array)
        yield Extent(start, end - start, array.flags.writeable, array)


def _tensor_extent(tensor: Any) -> Iterator[Extent]:
    # Sparse, fake and other tensors without plain memory refuse these questions.
    try:
        if type(tensor).__name__ not in ("Tensor", "Parameter") or tensor.device.type != "cpu":
            return
        storage = tensor.untyped_storage()
        extent = Extent(storage.data_ptr(), storage.nbytes(), True, storage)
    except RuntimeError:
        return
    yield extent
