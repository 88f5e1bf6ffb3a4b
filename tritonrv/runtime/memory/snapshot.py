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
_Groups = tuple[tuple[int, ...], ...]  # of arguments, by their indices

_PIECE = 1 << 20  # how many elements are compared at a time, so that the temporary arrays stay small
_ALWAYS_FITS = 64 << 20  # for arguments up to this size, the host's free memory is not checked
_COPIES = 3  # the snapshot, the image made from it, and the simulator's memory


@dataclass(frozen=True)
class Buffer:
    """The memory of a pointer argument, or of a tensor that a pointer in memory leads to."""

    argument: Argument
    extent: Extent
    index: int | None  # its position among the arguments, or None if it is not one


@dataclass(frozen=True)
class Block:
    """A stretch of host memory, covered by buffers that overlap."""

    start: int
    size: int
    buffers: tuple[Buffer, ...]

    @property
    def writable(self) -> bool:
        return any(buffer.extent.writable for buffer in self.buffers)

    @property
    def first_argument(self) -> int:
        """The position of the first argument that lies in it, or -1 if only a pointer in memory leads there."""
        return min((buffer.index for buffer in self.buffers if buffer.index is not None), default=-1)

    def part(self, data: Array, extent: Extent) -> Array:
        return data[extent.start - self.start : extent.end - self.start]


def host_bytes(start: int, size: int) -> Array:
    """Return an array that is a view of this process's memory."""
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

    def aliases(self) -> tuple[_Groups, _Groups]:
        """Return the groups of arguments that share memory, and the groups that hold the very same address."""
        overlapping: list[list[int]] = []
        identical: list[list[int]] = []
        for block in self.blocks:
            indices = sorted(buffer.index for buffer in block.buffers if buffer.index is not None)
            by_address: dict[float, list[int]] = {}
            for index in indices:
                by_address.setdefault(self.arguments[index].value, []).append(index)
            overlapping.append(indices)
            identical += by_address.values()

        def of_two_or_more(groups: list[list[int]]) -> _Groups:
            return tuple(sorted(tuple(group) for group in groups if len(group) > 1))

        return of_two_or_more(overlapping), of_two_or_more(identical)

    def write_back(self, after: Contents) -> None:
        """Copy to the host only the elements that changed, since another thread may be working on the rest."""
        for block, old, new in zip(self.blocks, self.before, after, strict=True):
            sizes = {buffer.extent: buffer.argument.dtype.size for buffer in block.buffers if buffer.extent.writable}
            for extent, size in sizes.items():
                parts = host_bytes(extent.start, extent.size), block.part(old, extent), block.part(new, extent)
                unit = size if extent.size % size == 0 else 1
                host, was, now = (part.view(f"u{unit}") for part in parts)
                for at in range(0, len(host), _PIECE):
                    piece = slice(at, at + _PIECE)
                    np.copyto(host[piece], now[piece], where=was[piece] != now[piece])


def _refuse_if_too_large(blocks: list[Block], most_bytes: int) -> None:
    size = sum(block.size for block in blocks)
    if size > most_bytes:
        limit = f"the board has {most_bytes:,}"
    elif size > _ALWAYS_FITS and _COPIES * size > (free := _free_memory()):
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
    """Return the extent itself or, for an object that has only an address, that of the tensor which holds it."""
    if extent.size or not extent.start or isinstance(extent.owner, np.ndarray):
        return extent
    return next(iter(tensors_at(np.array([extent.start], np.uint64))), extent)


def _reached(arguments: Sequence[Argument], buffers: list[Buffer]) -> list[Buffer]:
    """Find the tensors whose addresses are in integer arguments or integer buffers, and in those tensors in turn."""

    def words_of(extent: Extent) -> Array:
        skip = min(-extent.start % 8, extent.size)
        return host_bytes(extent.start + skip, (extent.size - skip) // 8 * 8).view(np.uint64)

    scalars = [argument for argument in arguments if argument.extent is None]
    integers = [int(each.value) % 2**64 for each in scalars if each.dtype.bits == 64 and not each.dtype.is_float]
    unread = [np.array(integers, np.uint64)]
    unread += [words_of(buffer.extent) for buffer in buffers if not buffer.argument.dtype.is_float]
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
    """Join the buffers that overlap into blocks, in the order of their addresses."""
    blocks: list[Block] = []
    for buffer in sorted(buffers, key=lambda buffer: buffer.extent.start):
        extent, last = buffer.extent, blocks[-1] if blocks else None
        if last and extent.start < last.start + last.size:
            blocks[-1] = replace(last, size=max(last.size, extent.end - last.start), buffers=(*last.buffers, buffer))
        else:
            blocks.append(Block(extent.start, extent.size, (buffer,)))
    return blocks
