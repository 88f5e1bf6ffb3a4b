"""Writes the loop that takes the place of the grid's, for a product that is grown across programs.

The programs run in *rounds*. In each, they only list their tiles, which the list joins into rectangles. When it is full
or the range is done, the product is computed for each rectangle:

    while programs are left:
        while programs are left and no tile has been refused:
            run the next program, but list its tile in place of computing it
        if no two elements in the list have the same address: compute each rectangle
        else: be more careful, and take this round again

This knows nothing of the order of the tiles or of the range's ends, so it serves grouped and persistent grids, harts
and exported `_range` functions alike. A persistent program may have more tiles than the list can take. It has no
effects, so the next round runs it again, and skips the tiles that are done.
"""

from functools import partial, reduce

from tritonrv.compiler.contraction.builder import ProductBuilder
from tritonrv.compiler.contraction.growth.collisions import Box, store_layouts
from tritonrv.compiler.contraction.growth.obstacles import keys_change_within_program
from tritonrv.compiler.contraction.growth.tile_list import (
    CAPACITY,
    NONE_REFUSED,
    SIDES,
    Care,
    Cell,
    Entry,
    TileList,
    values_of,
)
from tritonrv.compiler.contraction.own_tile import own_tile, replace_roots
from tritonrv.compiler.contraction.product import Product
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Block, Op, Value
from tritonrv.compiler.ir.types import I1, I64, INTEGERS
from tritonrv.compiler.numerics.number import Num, where
from tritonrv.compiler.transforms.scratch import new_buffer


class Rounds:
    """`compute` is a block that takes the sides of a rectangle, and computes it from the kernel's scalars."""

    def __init__(self, b: ProductBuilder, product: Product, grid: ops.While, compute: Block) -> None:
        self.b, self.product, self.grid, self.compute = b, product, grid, compute
        self.layouts = store_layouts(product)
        used = [value for op in compute.walk() for value in op.operands]
        used += [value for block in compute.blocks() for value in block.yields]
        used += [scalar for layout in self.layouts for scalar in layout.scalars]
        per_program = set(grid.defined_inside())
        self.keys = [value for value in dict.fromkeys(used) if value in per_program]
        self.mixes_keys = keys_change_within_program(product, grid, self.keys)
        fields = SIDES + len(self.keys)
        cells, entries = new_buffer(b, len(Cell) * I64.size), new_buffer(b, CAPACITY * fields * I64.size)
        self.tiles = TileList(b, cells, entries, fields)
        self.last = b.number(b.emit("program_range", (), [grid.inits[0].type], end="last").result)

    def write(self) -> None:
        """The loop's state is the next program, how many of its tiles are done, and the `Care` that it takes."""
        b, (first,) = self.b, self.grid.inits
        can_tell_keys_apart = all(layout.key_strides(self.keys) is not None for layout in self.layouts)
        care = Care.ANY_TILES if can_tell_keys_apart else Care.ONE_KEY
        b.repeat(
            [first, b.i64(0), b.i64(care.value)], lambda state: (b.number(state[0]) < self.last).value, self._round
        )

    def _round(self, state: list[Value]) -> list[Value]:
        b, tiles = self.b, self.tiles
        *start, care = state
        tiles.clear()

        def may_go_on(progress: list[Value]) -> Value:
            return ((b.number(progress[0]) < self.last) & tiles[Cell.REFUSED].eq(NONE_REFUSED)).value

        end = b.repeat(start, may_go_on, partial(self._list_tiles, care))

        def compute_all() -> list[Value]:
            b.for_each(b.number(0), tiles[Cell.COUNT], lambda position: self._compute(tiles.read(position)))
            return [*end, care]

        no = b.const(0, I1)
        needs_check = (b.number(care) < Care.ONE_TILE.value) & (tiles[Cell.COUNT] > 0)
        (may_collide,) = b.branch(
            needs_check.value if self.layouts else no, lambda: [self._may_collide()], lambda: [no]
        )
        return b.branch(may_collide, lambda: [*start, (b.number(care) + 1).value], compute_all, rare=True)

    def _list_tiles(self, care: Value, progress: list[Value]) -> list[Value]:
        """Runs one program, with its roots replaced by the code that lists a tile."""
        b, tiles = self.b, self.tiles
        program, done = progress
        at_roots = b.apart()
        rows, columns = own_tile(at_roots, self.product)
        tile = [*rows, *columns, *(_as_field(at_roots, key) for key in self.keys)]
        same_list = TileList(at_roots, tiles.cells, tiles.entries, tiles.fields)
        same_list.offer(tile, at_roots.number(done), at_roots.number(care), self.mixes_keys)
        replace_roots(self.product, at_roots.block)

        tiles[Cell.SEEN] = 0
        b.block.ops += _single_program(self.grid, program)
        refused = tiles[Cell.REFUSED]
        return values_of([where(refused.eq(NONE_REFUSED), b.number(program) + 1, b.number(program)), refused.max(0)])

    def _compute(self, entry: Entry) -> None:
        sides = dict(zip(self.compute.args, values_of(entry[:SIDES]), strict=True))
        self.b.inline(self.compute, sides | self._keys_of(entry))

    def _keys_of(self, entry: Entry) -> dict[Value, Value]:
        return {key: _from_field(field, key) for key, field in zip(self.keys, entry[SIDES:], strict=True)}

    def _may_collide(self) -> Value:
        """Tests the box round all the rectangles, which has an axis for each key too.

        Tiles with the same keys may overlap all the same. They do the same to an element, in whichever order they run.
        """
        b, tiles, axes = self.b, self.tiles, 2 + len(self.keys)

        def corners(entry: Entry) -> list[Num]:
            top, bottom, left, right, *keys = entry
            return [top, left, *keys, bottom - 1, right - 1, *keys]

        def enlarge(position: Value, box: list[Value]) -> list[Value]:
            pairs = list(zip(map(b.number, box), corners(tiles.read(b.number(position))), strict=True))
            return values_of([old.min(new) for old, new in pairs[:axes]] + [old.max(new) for old, new in pairs[axes:]])

        first = tiles.read(b.number(0))
        ends = b.loop(b.i64(1), tiles[Cell.COUNT].value, b.i64(1), values_of(corners(first)), enlarge)
        check = b.apart()  # The strides may use keys, which are then the same in all entries.
        box = Box([check.number(low) for low in ends[:axes]], [check.number(high) for high in ends[axes:]], self.keys)
        check.block.yields = [layout.is_one_to_one(check, box).value for layout in self.layouts]
        return (~reduce(Num.__and__, map(b.number, b.inline(check.block, self._keys_of(first))))).value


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
