"""Writes the code that joins the tiles of a range of programs into rectangles, at run time.

The programs run in *rounds*. In each, they only list their tiles, and a new tile is joined to any in the list with
which it shares a whole side. When the list is full or the range is done, the product is computed for each rectangle:

    while programs are left:
        while programs are left and no tile has been refused:
            run the next program, but list its tile in place of computing it
        if no two elements in the list have the same address: compute each rectangle
        else: be more careful, and take this round again

This knows nothing of the order of the tiles or of the range's ends, so it serves grouped and persistent grids, harts
and exported `_range` functions alike. A persistent program may have more tiles than the list can take. It has no
effects, so the next round runs it again, and skips the tiles that are done.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import reduce

from tritonrv.compiler.contraction.blocking import Rectangle
from tritonrv.compiler.contraction.builder import ProductBuilder
from tritonrv.compiler.contraction.growth import Box, StoreLayout
from tritonrv.compiler.contraction.product import Product
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Block, Op, Value
from tritonrv.compiler.ir.types import I1, I64, INTEGERS
from tritonrv.compiler.numerics.number import Num, where
from tritonrv.compiler.transforms.scratch import new_buffer

CAPACITY = 128  # A new tile is compared with each rectangle in the list, so a longer list would cost too much.
NONE_REFUSED = -1

Entry = list[Num]  # the top, the bottom, the left and the right of a rectangle, then its keys
SIDES = 4


class Care(IntEnum):
    """What one round may hold. The last is always safe, since it is what the kernel was written to do."""

    ANY_TILES = 0
    ONE_KEY = 1
    ONE_TILE = 2


class _Cell(IntEnum):
    """The list's counters. They live in scratch, so that the program's own loops and branches need not carry them."""

    COUNT = 0  # of rectangles
    LISTED = 1  # the tiles that have gone into them
    STREAK = 2  # the tiles that were listed before the first with other keys
    SEEN = 3  # the current program's tiles so far
    REFUSED = 4  # the number of its first tile that had no room


class _TileList:
    def __init__(self, b: ProductBuilder, cells: Value, entries: Value, fields: int) -> None:
        self.b, self.cells, self.entries, self.fields = b, cells, entries, fields

    def __getitem__(self, cell: _Cell) -> Num:
        return self._load(self.cells, self.b.number(int(cell)))

    def __setitem__(self, cell: _Cell, number: Num | int) -> None:
        self._store(self.cells, self.b.number(int(cell)), number if isinstance(number, Num) else self.b.number(number))

    def read(self, position: Num) -> Entry:
        return [self._load(self.entries, position * self.fields + field) for field in range(self.fields)]

    def write(self, position: Num, entry: Entry) -> None:
        for field, number in enumerate(entry):
            self._store(self.entries, position * self.fields + field, number)

    def offer(self, tile: Entry, skipped: Num, care: Num) -> None:
        """Lists the tile, unless it is empty, an earlier round has computed it, or this round has ended."""
        b, number = self.b, self[_Cell.SEEN]
        self[_Cell.SEEN] = number + 1
        top, bottom, left, right = tile[:SIDES]
        is_wanted = (top < bottom) & (left < right) & (number >= skipped) & self[_Cell.REFUSED].eq(NONE_REFUSED)

        def refuse() -> None:
            self[_Cell.REFUSED] = number

        b.when(is_wanted, lambda: b.when(self._has_room(tile, care), lambda: self._add(tile), refuse))

    def _has_room(self, tile: Entry, care: Num) -> Num:
        """Tiles with other keys are kept only where the keys change with every program, so that the list stays short."""
        count = self[_Cell.COUNT]
        has_room = (count < CAPACITY) & (care < Care.ONE_TILE.value)
        if keys := tile[SIDES:]:
            listed, streak = self[_Cell.LISTED], self[_Cell.STREAK]
            has_same_keys = count.eq(0) | _equal(keys, self.read(self.b.number(0))[SIDES:])
            has_room &= has_same_keys | (care.eq(Care.ANY_TILES.value) & streak.eq(1))
            self[_Cell.STREAK] = where(has_same_keys & streak.eq(listed), streak + 1, streak)
            self[_Cell.LISTED] = listed + 1
        return count.eq(0) | has_room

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
                return _values([count - 2, count - 1, *both])

            return b.branch(can_join.value, join, lambda: [(position - 1).value, *state[1:]])

        count = self[_Cell.COUNT]
        inits = _values([count - 1, count, *tile[:SIDES]])
        _, count, *sides = map(b.number, b.repeat(inits, lambda state: (b.number(state[0]) >= 0).value, try_next))
        self.write(count, [*sides, *keys])
        self[_Cell.COUNT] = count + 1

    def _load(self, base: Value, position: Num) -> Num:
        return Num(self.b, self.b.load(self.b.apply("addptr", base, position.value, size=I64.size), I64))

    def _store(self, base: Value, position: Num, number: Num) -> None:
        self.b.store(self.b.apply("addptr", base, position.value, size=I64.size), number.value)


class Joining:
    """`compute` is a block that takes the sides of a rectangle, and uses the kernel's scalars. `keys` are among those."""

    def __init__(self, product: Product, grid: ops.While, compute: Block, keys: Sequence[Value], layouts: Sequence[StoreLayout]) -> None:
        self.product, self.grid, self.compute, self.keys = product, grid, compute, keys
        self.b = b = ProductBuilder(Block(), product.loc)
        fields = SIDES + len(keys)
        cells, entries = new_buffer(b, len(_Cell) * I64.size), new_buffer(b, CAPACITY * fields * I64.size)
        self.tiles = _TileList(b, cells, entries, fields)
        self.layouts = layouts

    def write(self, own_tile: Callable[[ProductBuilder], Rectangle], replace_roots: Callable[[Block], None]) -> list[Op]:
        """The ops that take the place of the grid's loop. `replace_roots` puts a block's ops where the roots stand."""
        b, tiles = self.b, self.tiles
        (first,) = self.grid.inits
        last = b.number(b.emit("program_range", (), [first.type], end="last").result)

        def one_round(state: list[Value]) -> list[Value]:
            program, skipped, care = map(b.number, state)
            for cell in (_Cell.COUNT, _Cell.LISTED, _Cell.STREAK):
                tiles[cell] = 0
            tiles[_Cell.REFUSED] = NONE_REFUSED

            def may_go_on(state: list[Value]) -> Value:
                return ((b.number(state[0]) < last) & tiles[_Cell.REFUSED].eq(NONE_REFUSED)).value

            def one_program(state: list[Value]) -> list[Value]:
                listing = b.apart()
                rows, columns = own_tile(listing)
                tile = [*rows, *columns, *(_as_field(listing, key) for key in self.keys)]
                in_program = _TileList(listing, tiles.cells, tiles.entries, tiles.fields)
                in_program.offer(tile, listing.number(state[1]), listing.number(care.value))
                replace_roots(listing.block)
                tiles[_Cell.SEEN] = 0
                b.block.ops += _single_program(self.grid, state[0])
                refused = tiles[_Cell.REFUSED]
                is_done = refused.eq(NONE_REFUSED)
                return _values([where(is_done, b.number(state[0]) + 1, b.number(state[0])), refused.max(0)])

            next_state = b.repeat(_values([program, skipped]), may_go_on, one_program)

            def compute_all() -> list[Value]:
                b.for_each(b.number(0), tiles[_Cell.COUNT], lambda position: self._compute(tiles.read(position)))
                return [*next_state, care.value]

            needs_check = (care < Care.ONE_TILE.value) & (tiles[_Cell.COUNT] > 0)
            may_collide = b.const(0, I1)
            if self.layouts:
                (may_collide,) = b.branch(needs_check.value, lambda: [(~self._are_disjoint()).value], lambda: [may_collide])
            return b.branch(may_collide, lambda: _values([program, skipped, care + 1]), compute_all, rare=True)

        can_tell_keys_apart = all(layout.key_strides(self.keys) is not None for layout in self.layouts)
        care = Care.ANY_TILES if can_tell_keys_apart else Care.ONE_KEY
        b.repeat([first, b.i64(0), b.i64(care.value)], lambda state: (b.number(state[0]) < last).value, one_round)
        return b.block.ops

    def _compute(self, entry: Entry) -> None:
        sides = dict(zip(self.compute.args, _values(entry[:SIDES]), strict=True))
        self.b.inline(self.compute, sides | self._keys_of(entry))

    def _keys_of(self, entry: Entry) -> dict[Value, Value]:
        return {key: _from_field(field, key) for key, field in zip(self.keys, entry[SIDES:], strict=True)}

    def _are_disjoint(self) -> Num:
        """Tests the box round all the rectangles, which has an axis for each key too.

        Tiles with the same keys may overlap all the same. They do the same to an element, in whichever order they run.
        """
        b, tiles = self.b, self.tiles
        first, count = tiles.read(b.number(0)), tiles[_Cell.COUNT]

        def corners(entry: Entry) -> list[Num]:
            top, bottom, left, right, *keys = entry
            return [top, left, *keys, bottom - 1, right - 1, *keys]

        axes = 2 + len(self.keys)

        def enlarge(position: Value, box: list[Value]) -> list[Value]:
            pairs = list(zip(map(b.number, box), corners(tiles.read(b.number(position))), strict=True))
            return _values([old.min(new) for old, new in pairs[:axes]] + [old.max(new) for old, new in pairs[axes:]])

        ends = b.loop(b.i64(1), count.value, b.i64(1), _values(corners(first)), enlarge)
        apart = b.apart()  # The strides may use keys, which are then the same in all entries.
        box = Box([apart.number(low) for low in ends[:axes]], [apart.number(high) for high in ends[axes:]], self.keys)
        apart.block.yields = [layout.is_one_to_one(apart, box).value for layout in self.layouts]
        return reduce(Num.__and__, map(b.number, b.inline(apart.block, self._keys_of(first))))


def _single_program(grid: ops.While, program: Value) -> list[Op]:
    """The body of the loop that `transforms/grid.py` made, with only the first program of its row."""
    row = grid.body
    (programs,) = (op for op in row.ops if isinstance(op, ops.For) and op.max_trips)
    position = row.ops.index(programs)
    row.ops[position : position + 1] = programs.body.ops
    row.replace_uses({row.args[0]: program, programs.counter: programs.start})
    return row.ops


def _as_field(b: ProductBuilder, key: Value) -> Num:
    bits = b.apply("bitcast", key, dtype=INTEGERS[key.dtype.bits]) if key.dtype.is_float else key
    return b.number(b.resize(bits, I64))


def _from_field(field: Num, key: Value) -> Value:
    b = field.builder
    bits = b.resize(field.value, INTEGERS[key.dtype.bits])
    return b.apply("bitcast", bits, dtype=key.dtype) if key.dtype.is_float else bits


def _equal(first: Sequence[Num], second: Sequence[Num]) -> Num:
    return reduce(Num.__and__, (one.eq(other) for one, other in zip(first, second, strict=True)))


def _values(numbers: Sequence[Num]) -> list[Value]:
    return [number.value for number in numbers]
