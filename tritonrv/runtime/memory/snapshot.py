"""A copy of all the host memory that a launch can reach, as it was before the launch.

The device and the interpreter both start from it, and neither touches the user's tensors.
"""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tritonrv.compiler.ir.interpreter import Array
from tritonrv.compiler.ir.types import I8
from tritonrv.errors import Error
from tritonrv.runtime.memory.discovery import addresses_in, tensors_at
from tritonrv.runtime.pointers import PointerUse
from tritonrv.runtime.request import Argument, Extent

Contents = list[Array]  # the bytes of each block
_PIECE = 1 << 20
_COPIES = 3  # the snapshot, the image made from it, and the simulator's memory


@dataclass(frozen=True)
class Buffer:
    """The memory of a pointer argument, or of a tensor that a pointer in memory leads to."""

    argument: Argument
    extent: Extent
    index: int | None  # among the arguments


@dataclass(frozen=True)
class Block:
    """A stretch of host memory, covered by buffers that overlap."""

    start: int
    size: int
    buffers: tuple[Buffer, ...]

    @property
    def writable(self) -> bool:
        return any(buffer.extent.writable for buffer in self.buffers)

    def part(self, data: Array, extent: Extent) -> Array:
        return data[extent.start - self.start : extent.end - self.start]


def host_bytes(start: int, size: int) -> Array:
    if not size:
        return np.empty(0, np.uint8)
    # A ctypes array type for each size would never be freed, so there is one, longer than any tensor.
    return np.frombuffer(memoryview(_AnyBytes.from_address(start)), np.uint8, size)


_AnyBytes = ctypes.c_uint8 * (1 << 47)


class Snapshot:
    def __init__(self, arguments: Sequence[Argument], use: PointerUse, most_bytes: int) -> None:
        self.arguments = tuple(arguments)
        buffers = []
        for index, argument in enumerate(arguments):
            if argument.extent is not None:
                extent = _sized(argument.extent)
                # What the kernel only reads is guarded against stores, and need not be fetched afterwards.
                extent = replace(extent, writable=extent.writable and index in use.stored_to)
                buffers.append(Buffer(argument, extent, index))
        if use.makes_pointers:
            buffers += _reached(arguments, buffers)
        self.blocks = _merge(buffers)
        _refuse_if_too_large(self.blocks, most_bytes)
        self.before: Contents = [host_bytes(block.start, block.size).copy() for block in self.blocks]

    def aliases(self) -> tuple[tuple[tuple[int, ...], ...], tuple[tuple[int, ...], ...]]:
        """The groups of arguments that share memory, and those that hold the very same address."""
        overlapping = [sorted(b.index for b in block.buffers if b.index is not None) for block in self.blocks]
        identical: dict[tuple[int, float], list[int]] = {}
        for group in overlapping:
            for index in group:
                identical.setdefault((group[0], self.arguments[index].value), []).append(index)

        def shared(groups: Sequence[list[int]]) -> tuple[tuple[int, ...], ...]:
            return tuple(sorted(tuple(group) for group in groups if len(group) > 1))

        return shared(overlapping), shared(list(identical.values()))

    def write_back(self, after: Contents) -> None:
        """Only elements that changed, since another thread may be working on the rest of a tensor."""
        for block, old, new in zip(self.blocks, self.before, after, strict=True):
            sizes = {buffer.extent: buffer.argument.dtype.size for buffer in block.buffers if buffer.extent.writable}
            for extent, size in sizes.items():
                parts = host_bytes(extent.start, extent.size), block.part(old, extent), block.part(new, extent)
                host, was, now = (part.view(f"u{1 if extent.size % size else size}") for part in parts)
                for at in range(0, len(host), _PIECE):
                    piece = slice(at, at + _PIECE)
                    np.copyto(host[piece], now[piece], where=was[piece] != now[piece])


def _refuse_if_too_large(blocks: list[Block], most_bytes: int) -> None:
    size = sum(block.size for block in blocks)
    if size > most_bytes:
        limit = f"the board has {most_bytes:,}"
    elif size > 64 << 20 and _COPIES * size > (free := _free_memory()):
        limit = f"this computer has {free:,} free for {_COPIES} copies of them"
    else:
        return
    largest = max((buffer for block in blocks for buffer in block.buffers), key=lambda buffer: buffer.extent.size)
    raise Error(
        f"the arguments take {size:,} bytes, but {limit}. The largest is `{largest.argument.name}`, "
        f"with {largest.extent.size:,}; a view counts as all that it was cut from."
    )


def _free_memory() -> int:
    with open("/proc/meminfo") as lines:
        return next(int(line.split()[1]) << 10 for line in lines if line.startswith("MemAvailable:"))


def _sized(extent: Extent) -> Extent:
    """An object that has only an address gets the extent of the tensor that holds it."""
    if extent.size or not extent.start or isinstance(extent.owner, np.ndarray):
        return extent
    return next(iter(tensors_at(np.array([extent.start], np.uint64))), extent)


def _reached(arguments: Sequence[Argument], buffers: list[Buffer]) -> list[Buffer]:
    """Tensors whose addresses stand in integer arguments or integer buffers, and so on from those."""

    def words_of(extent: Extent) -> Array:
        skip = min(-extent.start % 8, extent.size)
        return host_bytes(extent.start + skip, (extent.size - skip) // 8 * 8).view(np.uint64)

    scalars = [
        int(a.value) % 2**64 for a in arguments if a.extent is None and a.dtype.bits == 64 and not a.dtype.is_float
    ]
    unread = [np.array(scalars, np.uint64), *(words_of(b.extent) for b in buffers if not b.argument.dtype.is_float)]
    reached: list[Buffer] = []
    while unread:
        known = [buffer.extent for buffer in (*buffers, *reached)]
        found = tensors_at(np.unique(np.concatenate([addresses_in(words, known) for words in unread])))
        for extent in found:
            unnamed = Argument(f"the tensor at {extent.start:#x}", I8, False, extent.start, extent)
            reached.append(Buffer(unnamed, extent, None))
        unread = [words_of(extent) for extent in found]
    return reached


def _merge(buffers: list[Buffer]) -> list[Block]:
    blocks: list[Block] = []
    for buffer in sorted(buffers, key=lambda buffer: buffer.extent.start):
        extent, last = buffer.extent, blocks[-1] if blocks else None
        if last and extent.start < last.start + last.size:
            blocks[-1] = replace(last, size=max(last.size, extent.end - last.start), buffers=(*last.buffers, buffer))
        else:
            blocks.append(Block(extent.start, extent.size, (buffer,)))
    return blocks
