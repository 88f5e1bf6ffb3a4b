"""Runs a sequence of roots on a few rows of their tiles at a time, so that those rows stay in the cache between them.

    x = load(p[64, 1024]); top = reduce(x, axis=1); store(q, x - top)
    ->  for first in range(0, 64, 4): x = load(p[first : first + 4]); top = reduce(x, axis=1); store(q[...], x - top)

Each root of a 2-D softmax or normalisation sweeps the whole tile, which may be far larger than the cache. In blocks of
rows, the later sweeps find their data where the first one left it. The scratch tiles between them shrink too. The cost
model picks the height of the blocks, and may leave the tiles whole.

The pass looks at each *stretch of straight code*: the ops between two loops, branches or other ops that must keep their
places. It is sound because:

- Every tile in the stretch either has a row axis, or is the same for all rows. Row i of each tile depends only on row i
  of the others, and no reduction or scan runs along that axis.
- Nothing after the stretch uses what a reduction or a scan gives.
- Two accesses meet, if at all, only in the same element of the same row. Within a block they keep their order.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tritonrv.compiler.analysis.dependence import Dependence, Dependences, IndexedAccess
from tritonrv.compiler.analysis.indexing import Indexer
from tritonrv.compiler.analysis.pointers import Aliasing
from tritonrv.compiler.analysis.positions import Positions
from tritonrv.compiler.analysis.uses import Uses
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.dead_code import remove_dead_code
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import clone
from tritonrv.compiler.ir.types import F32, I32, Shape, Type
from tritonrv.compiler.options import Options
from tritonrv.compiler.schedule.traffic import Loop, streams_of
from tritonrv.machine.cost_model import CostModel
from tritonrv.machine.footprints import Stream

MAX_ACCESSES = 32  # Each pair is compared, so a stretch with more is left alone and compile time stays linear.

_PURE = (ops.Elementwise, ops.View, ops.Iota)


@dataclass(frozen=True)
class _Rows:
    """How a stretch of straight code is cut into rows."""

    stretch: Sequence[Op]
    height: int  # the number of rows
    # Each op that has a row axis, with that axis of its `_shape`. An op may be needed with several, as an `iota` that
    # numbers both rows and columns is. The value says which axis of each operand holds the rows, if one does.
    cut_ops: dict[tuple[Op, int], list[int | None]]


def block_rows(kernel: Kernel, options: Options, costs: CostModel) -> Kernel:
    """Changes the kernel in place."""
    candidates = [
        (block, stretch)
        for block in kernel.body.blocks()
        for stretch in _straight_stretches(block)
        if _has_large_row_reduction(stretch, costs)
    ]
    if not candidates:
        return kernel
    indexer, uses, positions = Indexer(kernel), Uses(kernel.body), Positions(kernel)
    dependences = Dependences(indexer, Aliasing(kernel, options.overlapping))
    for block, stretch in candidates:
        rows = _find_rows(stretch, indexer)
        if rows and _results_stay_inside(rows, uses) and _rows_are_independent(rows, dependences):
            block_height = _choose_block_height(rows, indexer, costs)
            if block_height < rows.height:
                _rewrite(block, rows, block_height, positions)
    return remove_dead_code(kernel)


def _shape(op: Op) -> Shape:
    return op.domain if isinstance(op, ops.Root) else op.results[0].shape


def _straight_stretches(block: Block) -> list[list[Op]]:
    """Each stretch ends with its last root."""

    def is_straight(op: Op) -> bool:
        if isinstance(op, (ops.Store, ops.Combining)):
            return bool(op.domain) and not any(region.find(ops.Report) for region in op.regions)
        return isinstance(op, (*_PURE, ops.Const, ops.Load)) and not op.has_effects()

    stretches = [list(run) for straight, run in itertools.groupby(block.ops, is_straight) if straight]
    for stretch in stretches:
        while stretch and not isinstance(stretch[-1], ops.Root):
            stretch.pop()
    return [stretch for stretch in stretches if stretch]


def _has_large_row_reduction(stretch: Sequence[Op], costs: CostModel) -> bool:
    """A quick test of whether there could be anything to gain."""
    if not all(value.type.is_static for op in stretch for value in op.operands + op.results):
        return False
    tiles = [op.tiles[0].type for op in stretch if isinstance(op, ops.Combining) and len(op.domain) > 1]
    return any(costs.may_outgrow_cache(tile.elements * tile.dtype.size) for tile in tiles)


def _find_rows(stretch: Sequence[Op], indexer: Indexer) -> _Rows | None:
    """Tries each axis of the first reduction or scan as the row axis."""
    first = next(op for op in stretch if isinstance(op, ops.Combining))
    stores = [op for op in stretch if isinstance(op, ops.Store)]
    for axis, height in enumerate(first.tiles[0].static_shape):
        if axis == first.axis or height == 1:
            continue
        cut_ops = _follow_rows({}, first, axis, stretch, indexer)
        for store in stores:
            axes = [axis for axis, length in enumerate(store.domain) if length == height] if cut_ops else []
            attempts = (_follow_rows(cut_ops, store, axis, stretch, indexer) for axis in axes)
            cut_ops = next(filter(None, attempts), {})
        if cut_ops and stores:
            return _Rows(stretch, height, cut_ops)
    return None


def _follow_rows(
    known: dict[tuple[Op, int], list[int | None]], root: ops.Root, axis: int, stretch: Sequence[Op], indexer: Indexer
) -> dict[tuple[Op, int], list[int | None]]:
    """Adds a root and all that it needs to the ops that are cut. Returns an empty dict if they can't be cut so."""
    cut_ops, in_stretch, height = dict(known), set(stretch), root.domain[axis]
    pending: list[tuple[Op, int]] = [(root, axis)]
    while pending:
        op, axis = pending.pop()
        if (op, axis) in cut_ops:
            continue
        is_cut_otherwise = any((op, other) in cut_ops for other in range(len(_shape(op))))
        if not isinstance(op, _PURE) and (op not in in_stretch or is_cut_otherwise):
            return {}  # a load or a root must stay one op, at its own place
        if _shape(op)[axis] != height or (isinstance(op, ops.Combining) and axis == op.axis):
            return {}
        index = indexer.identity(_shape(op))
        cut_ops[op, axis] = []
        for operand, at in indexer.inputs(op, index):
            axes = [each for each, position in enumerate(at) if index[axis].variables & position.variables]
            if axes and (len(axes) > 1 or at[axes[0]] != index[axis] or operand.op is None):
                return {}  # a view mixes the rows, or a loop carries the tile
            cut_ops[op, axis].append(axes[0] if axes else None)
            if axes and operand.op:
                lies_after_reduced_axis = isinstance(operand.op, ops.Reduce) and axes[0] >= operand.op.axis
                pending.append((operand.op, axes[0] + lies_after_reduced_axis))
    return cut_ops


def _results_stay_inside(rows: _Rows, uses: Uses) -> bool:
    """Whether what the reductions and scans give is used only in the stretch, and only row by row."""
    cut, in_stretch = {op for op, _ in rows.cut_ops}, set(rows.stretch)
    derived: set[Value] = set()
    for op in rows.stretch:
        if isinstance(op, ops.Root) or not derived.isdisjoint(op.operands + op.captures()):
            if op not in cut:
                return False
            derived.update(op.results)
    for (op, _), operand_axes in rows.cut_ops.items():
        if any(operand in derived and axis is None for operand, axis in zip(op.operands, operand_axes, strict=True)):
            return False
    return all(in_stretch.issuperset(uses.users(value)) for value in derived)


def _rows_are_independent(rows: _Rows, dependences: Dependences) -> bool:
    """The stores move to the end of the stretch, so a load that stays in its place must not need an earlier one."""
    row_axis = dict(rows.cut_ops.keys())
    accesses = [
        IndexedAccess(op, dependences.indexer.identity(op.pointer.shape))
        for op in rows.stretch
        if isinstance(op, ops.Access)
    ]
    if len(accesses) > MAX_ACCESSES:
        return False
    for earlier, later in itertools.combinations(accesses, 2):
        dependence = dependences.between(earlier, later, later.index)
        has_same_rows = row_axis.get(earlier.op) == row_axis.get(later.op)
        if dependence is not Dependence.NONE and not (
            dependence is Dependence.SAME_POINT and has_same_rows and later.writes
        ):
            return False
    return True


def _choose_block_height(rows: _Rows, indexer: Indexer, costs: CostModel) -> int:
    """Prices each height that divides the rows, from all of them down to one."""
    sweeps = _Sweeps(rows, indexer, costs)
    cost_of = {height: sweeps.cost(height) for height in range(rows.height, 0, -1) if rows.height % height == 0}
    best = min(cost_of, key=cost_of.__getitem__)
    return best if costs.is_worth_reordering(cost_of[rows.height], cost_of[best]) else rows.height


class _Sweeps:
    """A rough picture of the nests that the stretch will become: some sweeps over its largest tile.

    There is one sweep for each reduction or scan, and a last one that stores.
    """

    def __init__(self, rows: _Rows, indexer: Indexer, costs: CostModel) -> None:
        self.height, self.costs = rows.height, costs
        roots = [(op, axis) for op, axis in rows.cut_ops if isinstance(op, ops.Root)]
        largest, row_axis = max(roots, key=lambda root: root[0].operands[0].type.elements)
        self.roots, self.combinings = len(roots), sum(isinstance(op, ops.Combining) for op, _ in roots)
        self.rows_are_contiguous = row_axis == len(largest.domain) - 1  # so the vectors will run across the rows

        index = indexer.identity(largest.domain)
        (self.row,) = index[row_axis].variables
        self.columns = [Loop(var, var.extent) for at in index for var in at.variables if var is not self.row]
        self.row_length = math.prod(loop.trip_count for loop in self.columns)
        accesses = [op for op, _ in rows.cut_ops if isinstance(op, ops.Access) and op.pointer.shape == largest.domain]
        self.addresses = {IndexedAccess(op, index): indexer.address(op, index) for op in accesses}

        elementwise = [op.results[0] for op, _ in rows.cut_ops if isinstance(op, ops.Elementwise)]
        arithmetic = [tile for tile in elementwise if indexer.reads_data(tile)]
        self.ops_on_rows = sum(tile.type.elements == rows.height for tile in arithmetic)
        self.ops_on_tiles = len(arithmetic) - self.ops_on_rows + len(roots) + len(accesses)

    def cost(self, block_height: int) -> float:
        blocks = self.height // block_height
        loops = [
            Loop(self.row, blocks, step=block_height),
            Loop(self.row, self.combinings + 1, step=0),
            Loop(self.row, block_height),
            *self.columns,
        ]
        streams = [*streams_of(self.addresses, loops), self._scratch(block_height)]
        issue_cycles = blocks * self._instructions_of_a_block(block_height)
        return self.costs.with_memory(issue_cycles, [loop.trip_count for loop in loops], streams)

    def _instructions_of_a_block(self, block_height: int) -> float:
        costs = self.costs
        if self.rows_are_contiguous:
            each_column = costs.elementwise_work(self.ops_on_tiles, block_height) + self.roots * costs.strip_overhead()
            on_tiles = self.row_length * each_column
        else:
            each_row = costs.elementwise_work(self.ops_on_tiles, self.row_length)
            on_tiles = block_height * (each_row + self.combinings * costs.end_of_row_reduction())
        return on_tiles + costs.elementwise_work(self.ops_on_rows, block_height) + costs.loop_starts(self.roots)

    def _scratch(self, block_height: int) -> Stream:
        """Materialisation comes later, and usually puts one tile in scratch. All blocks use the same bytes for it."""
        lengths = [block_height, *(loop.trip_count for loop in self.columns)]
        strides = [F32.size * math.prod(lengths[position + 1 :]) for position in range(len(lengths))]
        return Stream(F32.size, (0, 0, *strides))


def _rewrite(block: Block, rows: _Rows, block_height: int, positions: Positions) -> None:
    """Copies the cut ops, in their old order, into a loop at the end of the stretch. The old roots are removed."""
    last = rows.stretch[-1]
    b = Builder(Block(), last.loc)
    bounds = [b.const(number, I32) for number in (0, rows.height, block_height)]
    copies: dict[tuple[Value, int | None], Value] = {}

    def shortened(tile: Value, axis: int) -> Type:
        return Type(tile.dtype, (*tile.shape[:axis], block_height, *tile.shape[axis + 1 :]))

    with b.region(Type(I32)) as body:
        for op, axis in sorted(rows.cut_ops, key=lambda cut: (positions.of[cut[0]], cut[1])):
            b.loc = op.loc
            if isinstance(op, ops.Iota):
                copies[op.result, axis] = b.apply("add", b.iota(block_height), body.args[0], no_wrap=True)
                continue
            operands = [
                copies.get(operand, operand[0]) for operand in zip(op.operands, rows.cut_ops[op, axis], strict=True)
            ]
            result_axis = axis - 1 if isinstance(op, ops.Reduce) and axis > op.axis else axis
            types = [shortened(result, result_axis) for result in op.results]
            copy = b.emit(op.name, operands, types, [clone(region, op.loc) for region in op.regions], **op.attrs)
            copies.update(((old, result_axis), new) for old, new in zip(op.results, copy.results, strict=True))
    b.emit("for", bounds, (), [body], no_wrap=True)
    end = block.ops.index(last) + 1
    stores = {op for op in rows.stretch if isinstance(op, ops.Store)}
    block.ops[:end] = [op for op in block.ops[:end] if op not in stores] + b.block.ops
