"""Laying buffers out so that those which are never alive together share memory."""

from collections.abc import Sequence
from dataclasses import dataclass

ALIGNMENT = 64  # a cache line


@dataclass(frozen=True)
class Lifetime:
    size: int
    first: int  # the steps that use it, both included
    last: int


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def plan(buffers: Sequence[Lifetime]) -> tuple[list[int], int]:
    """The offset of each buffer, and the bytes for all. The largest goes first, and each takes the lowest free gap."""
    offsets: dict[int, int] = {}
    for index in sorted(range(len(buffers)), key=lambda index: -buffers[index].size):
        buffer, offset = buffers[index], 0
        alive = [
            other for other in offsets if buffers[other].first <= buffer.last and buffer.first <= buffers[other].last
        ]
        for other in sorted(alive, key=offsets.__getitem__):
            if offset + buffer.size <= offsets[other]:
                break
            offset = max(offset, aligned(offsets[other] + buffers[other].size))
        offsets[index] = offset
    total = max((offset + buffers[index].size for index, offset in offsets.items()), default=0)
    return [offsets[index] for index in range(len(buffers))], aligned(total)
