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
- Two accesses meet, if at all, only in the same element of the same row, and the later one is a store. They keep their
  order within a block, and a load that is also needed whole can stay where it was, before the loop.

If the elements of one store collide, the language lets any of them win.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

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

# A stretch beyond these limits is left alone, so that compile time and code size stay linear in the kernel's length.
MAX_ACCESSES = 32  # Each pair is compared.
MAX_OPS_FROM_OUTSIDE = 64  # Each stretch gets its own copy of the earlier index arithmetic that it needs.

_PURE = (ops.Elementwise, ops.View, ops.Iota)


class _Cut(NamedTuple):
    """An op whose tiles are cut into rows along one axis of its `_shape`.

    A pure op may be cut in several ways, as is an `iota` that numbers both the rows and the columns of a square tile.
    """

    op: Op
    axis: int

    @property
    def result_axis(self) -> int:
        """A reduction drops an axis, so the rows of its results may lie one axis earlier."""
        return self.axis - 1 if isinstance(self.op, ops.Reduce) and self.axis > self.op.axis else self.axis

    @staticmethod
    def giving(op: Op, result_axis: int) -> "_Cut":
        return _Cut(op, result_axis + 1 if isinstance(op, ops.Reduce) and result_axis >= op.axis else result_axis)


# For each cut op, the axis of each operand that holds the rows. It is None for an operand that all rows share.
_Cuts = dict[_Cut, list[int | None]]


@dataclass(frozen=True)
class _Rows:
    """How a stretch of straight code is cut into rows."""

    stretch: Sequence[Op]
    height: int  # the number of rows
    cuts: _Cuts


def block_rows(kernel: Kernel, options: Options, costs: CostModel) -> Kernel:
    """Changes the kernel in place."""
    stretches = [(block, stretch) for block in kernel.body.blocks() for stretch in _straight_stretches(block)]
    candidates = [(block, stretch) for block, stretch in stretches if _is_candidate(stretch, costs)]
    if not candidates:
        return kernel
    # These stay true of the old ops, since a rewrite removes only stores and leaves the rest for the end.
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


def _is_candidate(stretch: Sequence[Op], costs: CostModel) -> bool:
    """Whether the stretch stores something, and reduces or scans a large tile of several axes."""
    tiles = [op.tiles[0].type for op in stretch if isinstance(op, ops.Combining) and len(op.domain) > 1]
    if not tiles or not all(value.type.is_static for op in stretch for value in op.operands + op.results):
        return False
    accesses = [op for op in stretch if isinstance(op, ops.Access)]
    if len(accesses) > MAX_ACCESSES or not any(isinstance(access, ops.Store) for access in accesses):
        return False
    return any(costs.may_outgrow_cache(tile.elements * tile.dtype.size) for tile in tiles)


def _find_rows(stretch: Sequence[Op], indexer: Indexer) -> _Rows | None:
    """Tries each axis of the first reduction or scan as the row axis. Every store must then have such an axis too."""
    first = next(op for op in stretch if isinstance(op, ops.Combining))
    stores, in_stretch = [op for op in stretch if isinstance(op, ops.Store)], set(stretch)

    def with_store(cuts: _Cuts, store: ops.Store, height: int) -> _Cuts | None:
        axes = [axis for axis, length in enumerate(store.domain) if length == height]
        attempts = (_follow_rows(cuts, _Cut(store, axis), in_stretch, indexer) for axis in axes)
        return next(filter(None, attempts), None)

    for row_axis, height in enumerate(first.tiles[0].static_shape):
        cuts = _follow_rows({}, _Cut(first, row_axis), in_stretch, indexer) if height > 1 else None
        for store in stores:
            cuts = with_store(cuts, store, height) if cuts else None
        if cuts:
            return _Rows(stretch, height, cuts)
    return None


def _follow_rows(known: _Cuts, root: _Cut, in_stretch: set[Op], indexer: Indexer) -> _Cuts | None:
    """Adds a root, and all that it needs row by row, to the known cuts. Returns None if they can't be cut so."""
    cuts, height, pending = dict(known), _shape(root.op)[root.axis], [root]
    from_outside = sum(cut.op not in in_stretch for cut in known)
    while pending:
        op, axis = cut = pending.pop()
        if cut in cuts:
            continue
        from_outside += op not in in_stretch
        is_cut_otherwise = any(_Cut(op, other) in cuts for other in range(len(_shape(op))))
        if not isinstance(op, _PURE) and (op not in in_stretch or is_cut_otherwise):
            return None  # a load or a root must stay one op, at its own place
        combines_rows = isinstance(op, ops.Combining) and axis == op.axis
        if combines_rows or _shape(op)[axis] != height or from_outside > MAX_OPS_FROM_OUTSIDE:
            return None
        index = indexer.identity(_shape(op))
        row = index[axis]
        cuts[cut] = []
        for operand, at in indexer.inputs(op, index):
            axes = [each for each, position in enumerate(at) if row.variables & position.variables]
            if not axes:
                cuts[cut].append(None)
            elif len(axes) > 1 or at[axes[0]] != row or operand.op is None:
                return None  # a view mixes the rows, or a loop carries the tile
            else:
                cuts[cut].append(axes[0])
                pending.append(_Cut.giving(operand.op, axes[0]))
    return cuts


def _results_stay_inside(rows: _Rows, uses: Uses) -> bool:
    """Whether what the reductions and scans give is used only in the stretch, and only row by row."""
    cut, in_stretch = {op for op, _ in rows.cuts}, set(rows.stretch)
    derived: set[Value] = set()
    for op in rows.stretch:
        if isinstance(op, ops.Root) or not derived.isdisjoint(op.operands + op.captures()):
            if op not in cut:
                return False
            derived.update(op.results)
    for (op, _), operand_axes in rows.cuts.items():
        if any(operand in derived and axis is None for operand, axis in zip(op.operands, operand_axes, strict=True)):
            return False
    return all(in_stretch.issuperset(uses.users(value)) for value in derived)


def _rows_are_independent(rows: _Rows, dependences: Dependences) -> bool:
    row_axis = {cut.op: cut.axis for cut in rows.cuts}
    access_ops = [op for op in rows.stretch if isinstance(op, ops.Access)]
    accesses = [IndexedAccess(op, dependences.indexer.identity(op.pointer.shape)) for op in access_ops]
    for earlier, later in itertools.combinations(accesses, 2):
        dependence = dependences.between(earlier, later, later.index)
        if dependence is Dependence.NONE:
            continue
        if dependence is Dependence.ANY or row_axis.get(earlier.op) != row_axis.get(later.op):
            return False
        if not later.writes:
            return False  # the load might stay in its place, while the store that it needs moves down into the loop
    return True


def _choose_block_height(rows: _Rows, indexer: Indexer, costs: CostModel) -> int:
    """Prices each height that divides the rows, from all of them down to one."""
    sweeps = _Sweeps(rows, indexer, costs)
    if sweeps.count == 1:
        return rows.height  # nothing comes back for the data, as in a plain sum of each row
    cost_of = {height: sweeps.cost(height) for height in range(rows.height, 0, -1) if rows.height % height == 0}
    best = min(cost_of, key=cost_of.__getitem__)
    return best if costs.is_worth_reordering(cost_of[rows.height], cost_of[best]) else rows.height


class _Sweeps:
    """A rough picture of the nests that the stretch will become: some sweeps over its largest tile.

    There is one sweep for each reduction or scan, and a last one if a tile of that size is stored.
    """

    def __init__(self, rows: _Rows, indexer: Indexer, costs: CostModel) -> None:
        self.height, self.costs = rows.height, costs
        roots = [(op, axis) for op, axis in rows.cuts if isinstance(op, ops.Root)]
        largest, row_axis = max(roots, key=lambda root: root[0].operands[0].type.elements)
        self.roots, self.combinings = len(roots), sum(isinstance(op, ops.Combining) for op, _ in roots)
        stored = [op.operands[0].type.elements for op, _ in roots if isinstance(op, ops.Store)]
        self.count = self.combinings + (largest.operands[0].type.elements in stored)
        self.rows_are_contiguous = row_axis == len(largest.domain) - 1  # so the vectors will run across the rows

        index = indexer.identity(largest.domain)
        (self.row,) = index[row_axis].variables
        self.columns = [Loop(var, var.extent) for at in index for var in at.variables if var is not self.row]
        self.row_length = math.prod(loop.trip_count for loop in self.columns)
        accesses = [op for op, _ in rows.cuts if isinstance(op, ops.Access) and op.pointer.shape == largest.domain]
        self.addresses = {IndexedAccess(op, index): indexer.address(op, index) for op in accesses}

        elementwise = [op.results[0] for op, _ in rows.cuts if isinstance(op, ops.Elementwise)]
        arithmetic = [tile for tile in elementwise if indexer.reads_data(tile)]
        self.ops_on_rows = sum(tile.type.elements == rows.height for tile in arithmetic)
        self.ops_on_tiles = len(arithmetic) - self.ops_on_rows + len(roots) + len(accesses)

    def cost(self, block_height: int) -> float:
        blocks = self.height // block_height
        loops = [
            Loop(self.row, blocks, step=block_height),
            Loop(self.row, self.count, step=0),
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
    """Copies the cut ops, in their old order, into a loop at the end of the stretch. The old stores are removed."""
    last = rows.stretch[-1]
    b = Builder(Block(), last.loc)
    bounds = [b.const(number, I32) for number in (0, rows.height, block_height)]
    copies: dict[tuple[Value, int], Value] = {}  # of each tile, by its row axis

    def shortened(tile: Value, axis: int) -> Type:
        return Type(tile.dtype, (*tile.shape[:axis], block_height, *tile.shape[axis + 1 :]))

    with b.region(Type(I32)) as body:
        (first_row,) = body.args
        for cut in sorted(rows.cuts, key=lambda cut: (positions.of[cut.op], cut.axis)):
            op, b.loc = cut.op, cut.op.loc
            if isinstance(op, ops.Iota):
                copies[op.result, cut.axis] = b.apply("add", b.iota(block_height), first_row, no_wrap=True)
                continue
            pairs = zip(op.operands, rows.cuts[cut], strict=True)
            operands = [operand if axis is None else copies[operand, axis] for operand, axis in pairs]
            types = [shortened(result, cut.result_axis) for result in op.results]
            copy = b.emit(op.name, operands, types, [clone(region, op.loc) for region in op.regions], **op.attrs)
            copies.update(((old, cut.result_axis), new) for old, new in zip(op.results, copy.results, strict=True))
    b.emit("for", bounds, (), [body], no_wrap=True)
    end = block.ops.index(last) + 1
    stores = {op for op in rows.stretch if isinstance(op, ops.Store)}
    block.ops[:end] = [op for op in block.ops[:end] if op not in stores] + b.block.ops
