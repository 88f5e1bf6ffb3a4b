"""Estimates the traffic of a loop nest from the footprints of its accesses, without running it.

The *footprint* of some loops is the set of cache lines that their accesses touch. Suppose that the footprint of one
iteration of a loop fits in a cache. Then a line that the next iteration touches again is still there, so the whole loop
fetches each of its lines once. The estimate finds the outermost loop of which that is true, and takes each run of that
loop to start with a cold cache. This is the working-set model of Sarkar's and of Wolf and Lam's loop optimisers.

Lines whose addresses differ by a multiple of a large power of two compete for the same few sets. So a footprint may not
fit although it is small, which is what happens to the columns of a matrix that is 2048 elements wide.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tritonrv.machine.caches import Cache, Caches, Traffic


@dataclass(frozen=True)
class Stream:
    """One access in a loop nest. Each loop has a stride in bytes here, or None if only run time knows it."""

    element_size: int
    strides: tuple[int | None, ...]
    writes: bool = False


@dataclass(frozen=True)
class _Footprint:
    """Some pieces of memory of one length, whose addresses all differ by multiples of `alignment`."""

    pieces: int
    piece_bytes: int  # in whole lines
    alignment: int

    @property
    def size(self) -> int:
        return self.pieces * self.piece_bytes


def estimate_traffic(
    caches: Caches, trip_counts: Sequence[int], streams: Sequence[Stream], row_alignment: int
) -> Traffic:
    """The loops come outermost first. An unknown stride is taken for a large multiple of `row_alignment`."""
    loops = range(len(trip_counts) + 1)
    footprints = [  # for each loop, those of it and the loops inside it; last come those of a single iteration
        [_footprint(stream, trip_counts, loop, caches.line_bytes, row_alignment) for stream in streams]
        for loop in loops
    ]

    def fills(cache: Cache) -> tuple[int, int]:
        outermost = next((loop for loop in loops[:-1] if _fit(footprints[loop + 1], cache)), loops[-1])
        cold_starts = math.prod(trip_counts[:outermost])
        sizes = [cold_starts * footprint.size for footprint in footprints[outermost]]
        return sum(sizes), sum(size for size, stream in zip(sizes, streams, strict=True) if stream.writes)

    (l1_fills, l1_store_fills), (l2_fills, l2_store_fills) = fills(caches.l1), fills(caches.l2)
    return Traffic(l1_fills, l2_fills, l1_store_fills, l2_store_fills)


def lines_fit(cache: Cache, line: int, pieces: int, piece_bytes: int, pitch: int) -> bool:
    """Whether some pieces of memory that start `pitch` bytes apart can all be in the cache at once."""
    return _fit([_Footprint(pieces, math.ceil(piece_bytes / line) * line, pitch if pieces > 1 else line)], cache)


def _footprint(stream: Stream, trip_counts: Sequence[int], loop: int, line: int, row_alignment: int) -> _Footprint:
    """What one stream touches in one run of a loop."""
    inner = list(zip(stream.strides[loop:], trip_counts[loop:], strict=True))
    known = sorted((abs(stride), trips) for stride, trips in inner if stride and trips > 1)
    pieces = math.prod(trips for stride, trips in inner if stride is None)
    alignment = row_alignment if pieces > 1 else 0
    piece_bytes = stream.element_size
    for stride, trips in known:
        if stride <= max(piece_bytes, line):  # it leaves no line out, so the piece grows
            piece_bytes += stride * (trips - 1)
        else:
            pieces, alignment = pieces * trips, math.gcd(alignment, stride)
    return _Footprint(pieces, math.ceil(piece_bytes / line) * line, alignment)


def _fit(footprints: Sequence[_Footprint], cache: Cache) -> bool:
    """Whether all together fit the cache, and each fits the sets that its lines fall into."""
    way_bytes = cache.size // cache.ways  # addresses that differ by this fall into the same set
    for footprint in footprints:
        starts_in_a_way = way_bytes // math.gcd(way_bytes, footprint.alignment)
        reachable_in_a_way = min(starts_in_a_way * footprint.piece_bytes, way_bytes)
        if footprint.size > reachable_in_a_way * cache.ways:
            return False
    return sum(footprint.size for footprint in footprints) <= cache.size
