"""The memory that a launch sees. Every access is checked against the buffer that its pointer derives from.

An access is a one-dimensional array of pointers, its *lanes*. Those that were masked off have been left out already.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tritonrv.compiler.ir.interpreter.arrays import NO_ORIGIN, Array, bits, numpy_type, pointers
from tritonrv.compiler.ir.interpreter.faults import AccessFault, ProgramPosition
from tritonrv.compiler.ir.types import I1, PTR, DType


@dataclass(eq=False)
class Buffer:
    """Bytes at an address. Buffers that overlap must be views of the same array."""

    name: str
    address: int
    data: Array  # one-dimensional uint8, changed in place
    written: DType | None = None  # the element type of the last store, if there was one

    @property
    def extent(self) -> range:
        return range(self.address, self.address + len(self.data))

    def holds(self, addresses: Array, size: int) -> Array:
        return (addresses >= self.address) & (addresses <= self.address + len(self.data) - size)

    def elements(self, addresses: Array, size: int) -> tuple[Array, Array]:
        """The buffer as unsigned integers of `size` bytes, and the index of each aligned address in them."""
        padding = -self.address % size  # the bytes before the first aligned address
        count = (len(self.data) - padding) // size
        aligned = self.data[padding : padding + count * size]
        return aligned.view(f"u{size}"), (addresses - (self.address + padding)) // size


class Memory:
    """A set of buffers. `resolve(address)` may supply a further one for a pointer that derives from no parameter."""

    def __init__(self, buffers: Iterable[Buffer], resolve: Callable[[int], Buffer | None] | None = None) -> None:
        self.buffers = list(buffers)
        self._resolve = resolve
        # A pointer's origin is an index into this list of the parameters' names and buffers.
        self._origins: list[tuple[str, Buffer | None]] = []

    def parameter(self, name: str, address: int) -> Array:
        """Makes a parameter's pointer. It may reach the buffer of that name, or else the largest around its address."""
        named = [buffer for buffer in self.buffers if buffer.name == name]
        around = [buffer for buffer in named or self.buffers if address in buffer.extent]
        largest = max(around or named, key=lambda buffer: len(buffer.data), default=None)
        self._origins.append((name, largest))
        return pointers(np.array(PTR.wrap(address)), origin=len(self._origins) - 1)

    def load(self, lanes: Array, dtype: DType, site: ProgramPosition, access: str = "load") -> Array:
        """Reads one element for each lane. `access` is what a fault calls this read."""
        result = np.empty(len(lanes), f"u{dtype.size}")
        for buffer, chosen in self.locate(lanes, dtype, site, access):
            elements, index = buffer.elements(lanes["address"][chosen], dtype.size)
            result[chosen] = elements[index]
        if dtype is PTR:
            return pointers(result.view(np.int64))
        return result != 0 if dtype is I1 else result.view(numpy_type(dtype))

    def store(self, lanes: Array, values: Array, dtype: DType, site: ProgramPosition) -> None:
        """Writes one element for each lane. Where lanes have the same address, the last one's value stays."""
        for buffer, chosen in self.locate(lanes, dtype, site, "store"):
            elements, index = buffer.elements(lanes["address"][chosen], dtype.size)
            elements[index] = bits(values[chosen])
            buffer.written = dtype

    def locate(
        self, lanes: Array, dtype: DType, site: ProgramPosition, access: str
    ) -> list[tuple[Buffer, Array | slice]]:
        """Returns each buffer that the access reaches, with the lanes that go there, or raises an `AccessFault`."""
        addresses = lanes["address"]
        misaligned = (addresses & (dtype.size - 1)) != 0
        groups = list(self._groups(addresses, lanes["origin"], dtype.size))
        in_bounds = np.zeros(len(lanes), bool)
        for _, chosen in groups:
            in_bounds |= chosen
        if (faulty := ~in_bounds | misaligned).any():
            first = int(faulty.argmax())
            origin = int(lanes["origin"][first])
            name, buffer = (None, None) if origin == NO_ORIGIN else self._origins[origin]
            extent = buffer.extent if buffer else None
            # A lane that is both out of bounds and misaligned is reported as out of bounds.
            only_misaligned = bool(in_bounds[first])
            raise AccessFault(site, access, dtype, int(addresses[first]), name, extent, only_misaligned)
        # A single buffer takes all lanes, and a slice picks those more quickly than a mask.
        return [(buffer, chosen if len(groups) > 1 else slice(None)) for buffer, chosen in groups]

    def _groups(self, addresses: Array, origins: Array, size: int) -> Iterator[tuple[Buffer, Array]]:
        """Yields buffers, each with a mask of its lanes. It stops at the first lane that is not in its buffer."""
        left = np.ones(len(addresses), bool)
        while left.any():
            first = int(left.argmax())
            origin = int(origins[first])
            buffer = self._find(int(addresses[first]), size) if origin == NO_ORIGIN else self._origins[origin][1]
            if buffer is None:
                return
            chosen = left & (origins == origin) & buffer.holds(addresses, size)
            if not chosen[first]:
                return
            yield buffer, chosen
            left &= ~chosen

    def _find(self, address: int, size: int) -> Buffer | None:
        """The buffer for a pointer without an origin, which may reach any of them."""
        for buffer in self.buffers:
            if address in buffer.extent and address + size - 1 in buffer.extent:
                return buffer
        found = self._resolve(address) if self._resolve else None
        if found and found not in self.buffers:
            self.buffers.append(found)
        return found
