"""Lays buffers out in one arena, so that those which are never alive together share memory.

It serves a kernel's scratch tiles, and the tensors of a whole program.
"""

from collections.abc import Sequence
from dataclasses import dataclass

ALIGNMENT = 64  # a cache line


@dataclass(frozen=True)
class Lifetime:
    """A buffer of `size` bytes that is in use from the time `first` to the time `last`, both included."""

    size: int
    first: int
    last: int


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def place(buffers: Sequence[Lifetime]) -> tuple[list[int], int]:
    """The offset of each buffer, and the bytes for all. The largest goes first, and each takes the lowest free gap."""
    interfering = _interference(buffers)
    offsets: dict[int, int] = {}
    for index in sorted(range(len(buffers)), key=lambda index: -buffers[index].size):
        taken = sorted((offsets[other], buffers[other].size) for other in interfering[index] if other in offsets)
        offset = 0
        for start, size in taken:
            if offset + buffers[index].size <= start:
                break
            offset = max(offset, aligned(start + size))
        offsets[index] = offset
    total = max((offset + buffers[index].size for index, offset in offsets.items()), default=0)
    return [offsets[index] for index in range(len(buffers))], aligned(total)


def _interference(buffers: Sequence[Lifetime]) -> list[list[int]]:
    """For each buffer, the others that are alive at the same time. One sweep through time finds them."""
    interfering: list[list[int]] = [[] for _ in buffers]
    alive: list[int] = []
    for index in sorted(range(len(buffers)), key=lambda index: buffers[index].first):
        alive = [other for other in alive if buffers[other].last >= buffers[index].first]
        for other in alive:
            interfering[index].append(other)
            interfering[other].append(index)
        alive.append(index)
    return interfering
