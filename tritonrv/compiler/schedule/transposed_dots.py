"""Computes a dot as the transpose of a dot, where it is cheaper to give each row of the result a lane of its own.

    dot(q, permute(k), c)    ->    permute(dot(k, permute(q), permute(c)))

A dot's lanes run along its columns. In attention that has two costs: each block of keys is transposed into scratch, and
each row's maximum and sum needs a horizontal reduction. After the rewrite the queries are packed in place of the keys,
once and outside the loop, and the rows are reduced by plain vector arithmetic.

The tiles of the dot's epilogue keep their shapes, but `materialise.py` lays them out in column-major order, and their
nests then choose the same vector axis as the dot. So the rewrite is made only if nothing needs those tiles in row-major
order, and if the cost model prefers it.

A second dot may take such a tile as its left operand, and add to sums that a loop carries. If its columns are too few
to fill a vector, it is transposed too, and the loop then carries the transpose of the sums.

The rewrite is sound because each element is still the sum of the same products in the same order, and multiplication
commutes. A reduction may combine its terms in any order.
"""

from collections.abc import Collection, Sequence

from tritonrv.compiler.analysis.dot_epilogues import TRANSPOSE, Epilogue, free_epilogue, reads_a_matrix, transpose_of
from tritonrv.compiler.analysis.dot_operands import operands_to_pack, transposed_operands_to_pack
from tritonrv.compiler.analysis.expressions import Opaque, Var
from tritonrv.compiler.analysis.indexing import Indexer
from tritonrv.compiler.analysis.positions import Positions
from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.analysis.uses import Uses
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite
from tritonrv.compiler.ir.simplify import simplify
from tritonrv.compiler.schedule.register_tile import cheapest_tile
from tritonrv.machine.cost_model import MAX_SEGMENT_FIELDS, TYPICAL_COUNT, CostModel, OuterProducts

_ROW_AXIS, _COLUMN_AXIS = 0, 1


def transpose_dots(kernel: Kernel, costs: CostModel) -> Kernel:
    dots = kernel.body.find(ops.Dot)
    chosen = _Chooser(kernel, costs).choose(dots) if dots else set()

    def rule(b: Rewriter, op: Op, operands: list[Value]) -> Sequence[Value] | Value | None:
        if isinstance(op, ops.For):
            positions = [position for position, value in enumerate(op.body.yields) if value.op in chosen]
            return _carry_transposed(b, op, positions) if positions else None
        if op not in chosen:
            return None
        left, right, addend = (_transposed(b, operand) for operand in operands)
        return b.permute(b.emit("dot", [right, left, addend], [addend.type], **op.attrs).result, TRANSPOSE)

    # Simplifying hoists a transposed operand, and so its packing, out of the loops in which it does not change.
    return simplify(rewrite(kernel, rule)) if chosen else kernel


def _transposed(b: Rewriter, tile: Value) -> Value:
    return transpose_of(tile) or b.permute(tile, TRANSPOSE)


def _carry_transposed(b: Rewriter, loop: ops.For, positions: Collection[int]) -> list[Value]:
    """Copies a loop so that it carries the transposes of the tiles at these positions. Returns the old results."""

    def turned(values: Sequence[Value]) -> list[Value]:
        return [_transposed(b, value) if position in positions else value for position, value in enumerate(values)]

    bounds, inits = [b.new[bound] for bound in loop.bounds], turned([b.new[init] for init in loop.inits])
    types = [init.type for init in inits]
    with b.region(loop.counter.type, *types) as body:
        counter, *carried = body.args
        body.yields = turned(b.inline(loop.body, [counter, *turned(carried)]))
    return turned(b.emit("for", bounds + inits, types, [body], **loop.attrs).results)


class _Chooser:
    def __init__(self, kernel: Kernel, costs: CostModel) -> None:
        self.costs = costs
        self.indexer, self.uses, self.positions = Indexer(kernel), Uses(kernel.body), Positions(kernel)
        self.counters = {loop.counter for loop in kernel.body.find(ops.For)}

    def choose(self, dots: list[ops.Dot]) -> set[ops.Dot]:
        chosen: set[ops.Dot] = set()
        for dot in filter(self._may_transpose, dots):
            epilogue = free_epilogue(dot.result, self.uses, self.indexer)
            if epilogue and self._gains(dot, epilogue):
                chosen.add(dot)
                chosen.update(filter(self._gains_by_following, epilogue.dots))
        return chosen

    def _may_transpose(self, dot: ops.Dot) -> bool:
        """A dot in a lazy loop has its sums in registers, and a microkernel has had its loops chosen already."""
        is_plain_matrix = len(dot.result.shape) == len(TRANSPOSE) and all(each.type.is_static for each in dot.operands)
        is_in_lazy_loop = bool(self.indexer.iterations_around(dot.result))
        return is_plain_matrix and not (is_in_lazy_loop or dot.tile or self.indexer.is_in_fallback(dot))

    def _gains(self, dot: ops.Dot, epilogue: Epilogue) -> bool:
        if reads_a_matrix([dot.addend], self.indexer) or self._may_have_few_rows(dot):
            return False
        as_written, transposed = (self._cost_with_epilogue(dot, epilogue, axis) for axis in (_COLUMN_AXIS, _ROW_AXIS))
        return self.costs.is_worth_reordering(as_written, transposed)

    def _gains_by_following(self, dot: ops.Dot) -> bool:
        """Whether to transpose a dot whose left operand is column-major already.

        Its sums must be transposed back after the loop. That has to pay even if the loop runs only once.
        """
        if not self._may_transpose(dot) or not self._only_updates_carried_sums(dot):
            return False
        if dot.right in transposed_operands_to_pack(dot, self.indexer):
            return False
        transposed = self._cost_of_products(dot, _ROW_AXIS) + self._cost_of_transposing(dot.result)
        return self.costs.is_worth_reordering(self._cost_of_products(dot, _COLUMN_AXIS), transposed)

    def _only_updates_carried_sums(self, dot: ops.Dot) -> bool:
        """Whether the dot adds to a tile that a loop carries, and nothing else in the loop reads or writes that."""
        users = self.uses.users(dot.result)
        loop = users[0] if len(users) == 1 else None
        if not isinstance(loop, ops.For) or loop.lazy or dot.result not in loop.body.yields:
            return False
        position = loop.body.yields.index(dot.result)
        sums, init = loop.carried[position], loop.inits[position]
        return self.uses.count(sums) == 1 and not reads_a_matrix([dot.addend, init], self.indexer, besides=[sums])

    def _may_have_few_rows(self, dot: ops.Dot) -> bool:
        """Whether a mask may leave few of the rows, even though it leaves all the columns.

        A row that is masked off costs nothing, but an empty lane costs as much as a full one. So a block that holds one
        query for many keys must keep its lanes along the keys. If the same argument bounds both, neither is the fewer.
        """
        index = self.indexer.identity(dot.result.shape)
        left, right, _ = self.indexer.inputs(dot, index)
        row, column = (position.variable for position in index)
        of_columns = self._limits(right, column)
        return any(not limit or limit not in of_columns for limit in self._limits(left, row))

    def _limits(self, operand: Element, axis: Var | None) -> list[set[Value]]:
        """For each mask that bounds the operand along an axis, the values in it that are not loop counters."""
        guards = [guard.expr for guard in self.indexer.guards_under([operand]) if axis in guard.expr.variables]
        return [{atom.value for atom in guard.atoms() if isinstance(atom, Opaque)} - self.counters for guard in guards]

    def _cost_with_epilogue(self, dot: ops.Dot, epilogue: Epilogue, vector_axis: int) -> float:
        """The modelled cycles of packing, the dot and its epilogue, with the lanes along one axis of the result."""
        costs, shape = self.costs, dot.result.static_shape
        vectors, length = shape[1 - vector_axis], shape[vector_axis]
        arithmetic = vectors * costs.elementwise_work(len(epilogue.tiles) + len(epilogue.reductions), length)
        horizontal_reductions = vectors * sum(reduction.axis == vector_axis for reduction in epilogue.reductions)
        to_pack = operands_to_pack if vector_axis == _COLUMN_AXIS else transposed_operands_to_pack
        packing = sum(self._cost_of_packing(operand, dot) for operand in to_pack(dot, self.indexer))
        products = self._cost_of_products(dot, vector_axis)
        return packing + products + arithmetic + horizontal_reductions * costs.end_of_row_reduction()

    def _cost_of_products(self, dot: ops.Dot, vector_axis: int) -> float:
        shape, depth = dot.result.static_shape, dot.left.static_shape[-1]
        vectors, length = shape[1 - vector_axis], shape[vector_axis]
        work = OuterProducts(vectors, length, dot.right.dtype.bits, dot.result.dtype.bits, is_dot=True)
        return depth * self.costs.register_tile(work, *cheapest_tile(work, self.costs))

    def _cost_of_packing(self, operand: Value, dot: ops.Dot) -> float:
        """An operand from outside a loop is packed once for all its iterations."""
        loops = self.positions.loops_around(dot)
        loops_left = sum(not self.positions.encloses(loop.regions[-1], operand) for loop in loops)
        return self._cost_of_transposing(operand) / self.costs.in_inner_loops(1, loops_left)

    def _cost_of_transposing(self, tile: Value) -> float:
        stores = self.costs.strips(tile.type.elements, TYPICAL_COUNT) / MAX_SEGMENT_FIELDS
        return stores * self.costs.segment_store(MAX_SEGMENT_FIELDS, 8 * tile.dtype.size, TYPICAL_COUNT)
