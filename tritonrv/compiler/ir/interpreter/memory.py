"""The memory that a launch sees, and the check of every access to it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tritonrv.compiler.ir.interpreter.arrays import NO_ORIGIN, Array, bits, numpy_type, pointers
from tritonrv.compiler.ir.interpreter.faults import AccessFault, Site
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
        skip = -self.address % size
        whole = self.data[skip : skip + (len(self.data) - skip) // size * size]
        return whole.view(f"u{size}"), (addresses - (self.address + skip)) // size


class Memory:
    """`resolve(address)` may supply a further buffer for a pointer that derives from no parameter."""

    def __init__(self, buffers: Iterable[Buffer], resolve: Callable[[int], Buffer | None] | None = None) -> None:
        self.buffers = list(buffers)
        self._resolve = resolve
        self._origins: list[tuple[str, Buffer | None]] = []

    def parameter(self, name: str, address: int) -> Array:
        """A pointer that may reach the buffer of that name, or else the largest one around its address."""
        named = [buffer for buffer in self.buffers if buffer.name == name]
        around = [buffer for buffer in named or self.buffers if address in buffer.extent] or named
        self._origins.append((name, max(around, key=lambda buffer: len(buffer.data), default=None)))
        return pointers(np.array(PTR.wrap(address)), len(self._origins) - 1)

    def load(self, lanes: Array, dtype: DType, site: Site, access: str = "load") -> Array:
        """Read through a one-dimensional array of pointers."""
        result = np.empty(len(lanes), f"u{dtype.size}")
        for buffer, chosen in self._locate(lanes, dtype, site, access):
            elements, index = buffer.elements(lanes["address"][chosen], dtype.size)
            result[chosen] = elements[index]
        if dtype is PTR:
            return pointers(result.view(np.int64))
        return result != 0 if dtype is I1 else result.view(numpy_type(dtype))

    def store(self, lanes: Array, values: Array, dtype: DType, site: Site) -> None:
        """Where lanes collide, the last one stays."""
        for buffer, chosen in self._locate(lanes, dtype, site, "store"):
            elements, index = buffer.elements(lanes["address"][chosen], dtype.size)
            elements[index] = bits(values[chosen])
            buffer.written = dtype

    def _locate(self, lanes: Array, dtype: DType, site: Site, access: str) -> list[tuple[Buffer, Array | slice]]:
        """Each buffer that the access reaches, with the lanes that go there."""
        addresses = lanes["address"]
        misaligned = addresses & (dtype.size - 1) != 0
        groups = list(self._groups(addresses, lanes["origin"], dtype.size))
        good = np.zeros(len(lanes), bool)
        for _, chosen in groups:
            good |= chosen
        if (bad := ~good | misaligned).any():
            first = int(bad.argmax())
            origin = int(lanes["origin"][first])
            name, buffer = (None, None) if origin == NO_ORIGIN else self._origins[origin]
            extent = buffer.extent if buffer else None
            raise AccessFault(site, access, dtype, int(addresses[first]), name, extent, bool(good[first]))
        return [(buffer, chosen if len(groups) > 1 else slice(None)) for buffer, chosen in groups]

    def _groups(self, addresses: Array, origins: Array, size: int) -> Iterator[tuple[Buffer, Array]]:
        """Stops early at a lane that has no buffer."""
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
        for buffer in self.buffers:
            if address in buffer.extent and address + size - 1 in buffer.extent:
                return buffer
        found = self._resolve(address) if self._resolve else None
        if found and found not in self.buffers:
            self.buffers.append(found)
        return found
