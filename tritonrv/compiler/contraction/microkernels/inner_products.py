"""Inner products: the vectors run along K, and each pair of a row and a column is summed across its lanes at the end.

This reads a right operand that is contiguous along K, as `nn.Linear` stores its weights, without transposing it. Each
result costs a horizontal reduction, and every block of rows reads the whole right operand. So it wins with few rows.
"""

import math
from collections.abc import Iterator
from functools import reduce

from tritonrv.compiler.contraction.builder import ProductBuilder, Span
from tritonrv.compiler.contraction.microkernels.microkernel import Call, block_length, tiles_needed
from tritonrv.compiler.contraction.operands import InPlace, Operand, Packed, Steps
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.schedule import RegisterTile
from tritonrv.compiler.ir.types import I32, Type
from tritonrv.compiler.numerics.number import Num, where
from tritonrv.compiler.product_plan import ProductPlan
from tritonrv.compiler.schedule.reductions import CONSECUTIVE_TERMS
from tritonrv.machine.cost_model import STRIP_OVERHEAD
from tritonrv.machine.product_costs import (
    BLOCK_OVERHEAD,
    REGISTER_TILE_OVERHEAD,
    RESULT_OVERHEAD,
    Lines,
    ProductCosts,
    ProductWork,
)
from tritonrv.machine.registers import (
    COUNTS,
    MAX_LMUL,
    REGISTERS,
    capacity,
    count_at_lmul,
    group,
    next_power_of_two,
    previous_power_of_two,
)

MAX_ROWS = 4
MAX_COLUMNS = 8  # Each needs a scalar register for its address.
COLUMNS_IN_A_BLOCK = 1024


class InnerProducts:
    """The rows of a block are all in registers at once, so the `heights` of a plan count its columns."""

    name = "inner_products"
    can_fuse_epilogue = False
    adds_in_one_chain = False

    def left_operand(self, original: InPlace, rows: Span, depth: Steps, plan: ProductPlan) -> Operand:
        return Packed(original, rows, depth, "phases" if depth.period > 1 else "rows") if plan.packs_left else original

    def right_operand(self, original: InPlace, panel: Span, depth: Steps, plan: ProductPlan) -> Operand:
        return original

    def write(self, b: ProductBuilder, call: Call[Operand]) -> Value:
        dtype, steps, phases = call.start.dtype, call.depth.steps, range(call.depth.period)
        tile = RegisterTile(0 if call.columns.length != 1 else None, call.heights, call.count)

        def widened(factor: Value) -> Num:
            return Num(b, b.as_factor(factor, dtype))

        right = [widened(call.right.phase(call.columns, steps, phase)) for phase in phases]

        def sums_of(row: Span) -> Num:
            products = [widened(call.left.phase(row, steps, phase)) * right[phase] for phase in phases]
            terms = b.broadcast(reduce(Num.__add__, products).value, (call.columns.length, steps.length))
            combiner = b.combiner("fadd" if dtype.is_float else "add", dtype)
            sums = b.emit("reduce", [terms], [Type(dtype, (call.columns.length,))], [combiner], axis=1, tile=tile)
            return Num(b, b.reshape(sums.result, (1, call.columns.length)))

        # A block that is short of rows repeats its last one.
        rows = [Span(call.rows.start + (call.rows.size - 1).min(row), b.number(1), 1) for row in range(call.rows.limit)]
        sums, *further = map(sums_of, rows)
        for row, its_sums in enumerate(further, start=1):
            sums = where(Num(b, b.positions(call.start.shape, 0)).eq(Num(b, b.const(row, I32))), its_sums, sums)
        return (Num(b, call.start) + sums).value

    def for_any_width(self, plan: ProductPlan, least_width: int, costs: ProductCosts) -> ProductPlan:
        return plan  # its vectors run along K

    def plans(self, work: ProductWork, costs: ProductCosts) -> Iterator[tuple[ProductPlan, float]]:
        right = work.right
        strip = min(math.ceil(work.depth / right.period), right.depth_run)
        widest = max(work.total_bits, right.widest_bits)
        longest = min(count_at_lmul(widest, MAX_LMUL), next_power_of_two(costs.count_for(strip)))
        packs_left = right.period > 1 or not (work.left.is_plain and work.left.is_contiguous_along_depth)
        width = block_length(work.columns, COLUMNS_IN_A_BLOCK)
        for count in [count for count in COUNTS if count <= longest]:
            for rows in range(1, min(work.rows, MAX_ROWS) + 1):
                columns = min(_most_columns(work, count, rows), work.columns, MAX_COLUMNS)
                if columns < 1:
                    break
                # A lane adds few enough terms to stay accurate, and the left operand stays in L1.
                accurate = CONSECUTIVE_TERMS * capacity(count, costs.vlen)
                in_l1 = previous_power_of_two(8 * costs.panel_bytes(packs_left) // (rows * work.left.bits))
                depth, heights = max(min(accurate, in_l1), 2 * right.period), tuple(dict.fromkeys([columns, 1]))
                plan = ProductPlan(self.name, count, heights, rows, width, depth, width, packs_left=packs_left)
                yield plan, _cycles(plan, work, costs)


def _most_columns(work: ProductWork, count: int, rows: int) -> int:
    """The columns whose sums fit in the registers beside a vector for each row and phase of the left operand."""
    right, for_one_factor = work.right, group(work.right.bits, count)
    for_left, for_right = rows * right.period * for_one_factor, for_one_factor
    if right.operations:  # it is loaded into one group, and converted into another
        for_right += group(right.widest_bits, count)
    if len(right.operations) > 1:  # and dequantised by way of two more
        for_right += 2 * for_one_factor
    return (REGISTERS - for_left - for_right) // (rows * group(work.total_bits, count))


def _cycles(plan: ProductPlan, work: ProductWork, costs: ProductCosts) -> float:
    period, count, rows = work.right.period, plan.count, plan.row_block
    row_blocks, depth_blocks = math.ceil(work.rows / rows), math.ceil(work.depth / plan.depth_block)
    strips = math.ceil(work.depth / period / min(capacity(count, costs.vlen), work.right.depth_run))
    tiles = tiles_needed(work.columns, plan.heights)

    column_in_a_strip = costs.strip_of(work.right, count, along_depth=True)
    column_in_a_strip += rows * period * costs.multiply_add(work, count)
    tile_in_a_strip = rows * period * costs.contiguous(work.left.bits, count) + STRIP_OVERHEAD
    each_result = costs.horizontal_reduction(work.total_bits, count, whole=True) + RESULT_OVERHEAD
    each_block = work.columns * rows * each_result + tiles * REGISTER_TILE_OVERHEAD + 2 * BLOCK_OVERHEAD
    if plan.packs_left:
        each_block += costs.packing(work.left, rows, min(work.depth, plan.depth_block), as_panel=False)
    one_pass = strips * (work.columns * column_in_a_strip + tiles * tile_in_a_strip) + depth_blocks * each_block

    right_bytes = work.columns * work.depth * work.right.bytes_read
    other_bytes = work.rows * (work.depth * work.left.bytes_read + work.columns * work.total_bits / 8)
    into_l2 = right_bytes * (1 if costs.stays_in_l2(Lines(1, right_bytes)) else row_blocks) + other_bytes
    return costs.with_traffic(row_blocks * one_pass, row_blocks * right_bytes + other_bytes, into_l2)
