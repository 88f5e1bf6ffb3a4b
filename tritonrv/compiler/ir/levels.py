"""The levels that a kernel passes through on its way down. Each op is declared for a range of them."""

from enum import IntEnum


class Level(IntEnum):
    """The levels up to `SCHEDULED` are the *tile IR*, and the last two are the *loop IR*."""

    PARSED = 0  # The kernel is as the front end read it.
    PRIMITIVE = 1  # Math functions have become plain arithmetic.
    EXPANDED = 2  # The ops that need memory of their own have become accesses to scratch buffers.
    GRID = 3  # The kernel loops over the grid itself.
    NESTS = 4  # Every store, reduction, scan and atomic on a tile stands in a `nest`.
    SCHEDULED = 5  # Every nest has its schedule.
    LOOPS = 6  # There are no tiles and no pointers: only scalars, vectors and i64 addresses.
    RVV = 7  # Vector arithmetic has become RVV instructions.

    @property
    def has_tiles(self) -> bool:
        return self <= Level.SCHEDULED
