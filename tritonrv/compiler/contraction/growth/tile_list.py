"""Writes the code for a list of rectangles in scratch. A new tile joins any with which it shares a whole side."""

from collections.abc import Sequence
from enum import IntEnum
from functools import reduce

from tritonrv.compiler.contraction.builder import ProductBuilder
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import I64
from tritonrv.compiler.numerics.number import Num, where

CAPACITY = 128  # A new tile is compared with each rectangle in the list, so a longer list would cost too much.
NONE_REFUSED = -1

Entry = list[Num]  # the top, the bottom, the left and the right of a rectangle, then its keys
SIDES = 4


class Care(IntEnum):
    """What one round may hold. A collision moves on to the next. The last is how the kernel was written."""

    ANY_TILES = 0
    ONE_KEY = 1
    ONE_TILE = 2


class Cell(IntEnum):
    """The list's counters. They live in scratch, so that the program's own loops need not carry them."""

    COUNT = 0  # of rectangles
    WITH_FIRST_KEYS = 1  # the tiles that came before the first with other keys
    HAS_OTHER_KEYS = 2  # 1 once such a tile has come
    SEEN = 3  # the current program's tiles so far
    REFUSED = 4  # the number of its first tile that had no room


class TileList:
    """`cells` and `entries` are its buffers, and each entry has this many `fields`."""

    def __init__(self, b: ProductBuilder, cells: Value, entries: Value, fields: int) -> None:
        self.b, self.cells, self.entries, self.fields = b, cells, entries, fields

    def __getitem__(self, cell: Cell) -> Num:
        return self._load(self.cells, self.b.number(int(cell)))

    def __setitem__(self, cell: Cell, number: Num | int) -> None:
        self._store(self.cells, self.b.number(int(cell)), number if isinstance(number, Num) else self.b.number(number))

    def clear(self) -> None:
        for cell in (Cell.COUNT, Cell.WITH_FIRST_KEYS, Cell.HAS_OTHER_KEYS):
            self[cell] = 0
        self[Cell.REFUSED] = NONE_REFUSED

    def read(self, position: Num) -> Entry:
        return [self._load(self.entries, position * self.fields + field) for field in range(self.fields)]

    def write(self, position: Num, entry: Entry) -> None:
        for field, number in enumerate(entry):
            self._store(self.entries, position * self.fields + field, number)

    def offer(self, tile: Entry, skipped: Num, care: Num, mixes_keys: bool) -> None:
        """Lists the tile, unless it is empty, an earlier round has computed it, or this round has ended."""
        b, number = self.b, self[Cell.SEEN]
        self[Cell.SEEN] = number + 1
        top, bottom, left, right = tile[:SIDES]
        is_wanted = (top < bottom) & (left < right) & (number >= skipped) & self[Cell.REFUSED].eq(NONE_REFUSED)

        def refuse() -> None:
            self[Cell.REFUSED] = number

        def add_or_refuse() -> None:
            count = self[Cell.COUNT]
            has_room = (count < CAPACITY) & (care < Care.ONE_TILE.value)
            if keys := tile[SIDES:]:
                has_first_keys = count.eq(0) | _equal(keys, self.read(b.number(0))[SIDES:])
                takes_other_keys = care.eq(Care.ANY_TILES.value)
                if not mixes_keys:
                    takes_other_keys &= self._count_first_keys(has_first_keys).eq(1)
                has_room &= has_first_keys | takes_other_keys
            b.when(count.eq(0) | has_room, lambda: self._add(tile), refuse)

        b.when(is_wanted, add_or_refuse)

    def _count_first_keys(self, has_first_keys: Num) -> Num:
        """Counts one more tile, and gives how many came in a row with the keys of the first.

        If that is more than one, the next keys will come in a row too. The round then ends, which keeps the list short.
        """
        has_other_keys = where(has_first_keys, self[Cell.HAS_OTHER_KEYS], 1)
        in_a_row = self[Cell.WITH_FIRST_KEYS] + 1 - has_other_keys
        self[Cell.HAS_OTHER_KEYS], self[Cell.WITH_FIRST_KEYS] = has_other_keys, in_a_row
        return in_a_row

    def _add(self, tile: Entry) -> None:
        """Looks at the newest rectangles first. After each join it starts again, as the larger one may join another."""
        b, keys = self.b, tile[SIDES:]

        def try_next(state: list[Value]) -> list[Value]:
            position, count, top, bottom, left, right = map(b.number, state)
            other = self.read(position)
            other_top, other_bottom, other_left, other_right = other[:SIDES]
            side_by_side = _equal([top, bottom], other[:2]) & (left.eq(other_right) | right.eq(other_left))
            stacked = _equal([left, right], other[2:SIDES]) & (top.eq(other_bottom) | bottom.eq(other_top))
            can_join = side_by_side | stacked
            if keys:
                can_join &= _equal(keys, other[SIDES:])

            def join() -> list[Value]:
                self.write(position, self.read(count - 1))
                both = [top.min(other_top), bottom.max(other_bottom), left.min(other_left), right.max(other_right)]
                return values_of([count - 2, count - 1, *both])

            return b.branch(can_join.value, join, lambda: [(position - 1).value, *state[1:]])

        count = self[Cell.COUNT]
        inits = values_of([count - 1, count, *tile[:SIDES]])
        _, count, *sides = map(b.number, b.repeat(inits, lambda state: (b.number(state[0]) >= 0).value, try_next))
        self.write(count, [*sides, *keys])
        self[Cell.COUNT] = count + 1

    def _load(self, base: Value, position: Num) -> Num:
        return Num(self.b, self.b.load(self.b.apply("addptr", base, position.value, size=I64.size), I64))

    def _store(self, base: Value, position: Num, number: Num) -> None:
        self.b.store(self.b.apply("addptr", base, position.value, size=I64.size), number.value)


def _equal(first: Sequence[Num], second: Sequence[Num]) -> Num:
    return reduce(Num.__and__, (one.eq(other) for one, other in zip(first, second, strict=True)))


def values_of(numbers: Sequence[Num]) -> list[Value]:
    return [number.value for number in numbers]
