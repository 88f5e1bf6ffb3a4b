"""Outer products: for each step along K, one vector of the right operand meets one scalar of the left for each row.

This is the microkernel of every large product. With so few rows that each element of the right operand is used by a
single register tile, it packs nothing, and dequantises in registers. `outer_product_costs.py` prices its plans.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from tritonrv.compiler.analysis.ranges.bounds import LARGEST_I64_INDEX
from tritonrv.compiler.contraction.builder import Computed, ProductBuilder, Span
from tritonrv.compiler.contraction.microkernels.microkernel import Call, block_length
from tritonrv.compiler.contraction.microkernels.outer_product_costs import Estimate
from tritonrv.compiler.contraction.microkernels.panels import with_blocks_of_sums, with_narrow_panels
from tritonrv.compiler.contraction.operands import InPlace, Operand, Packed, Steps
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.schedule import RegisterTile
from tritonrv.compiler.product_plan import ProductPlan
from tritonrv.compiler.schedule.register_tile import LARGEST_SHARED_STRIDE, MAX_ROWS, MAX_ROWS_THAT_SHARE_ADDRESSES
from tritonrv.machine.cost_model import UNROLL
from tritonrv.machine.product_costs import ProductCosts, ProductWork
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

GROUPS_TO_DEQUANTISE = 4  # for the words, the scales and the values between them
IMMEDIATE_REACH = 2048  # the bytes that an address can move by in one instruction
LONGEST_DEPTH_BLOCK = 1 << 20  # where nothing is packed
SLACK_SHARE = 3  # The last block along K may be longer by one part in this many.


class OuterProducts:
    name = "outer_products"
    can_fuse_epilogue = True
    adds_in_one_chain = True

    def left_operand(self, original: InPlace, rows: Span, depth: Steps, plan: ProductPlan) -> Operand:
        return Packed(original, rows, depth, "rows") if plan.packs_left else original

    def right_operand(self, original: InPlace, panel: Span, depth: Steps, plan: ProductPlan) -> Operand:
        return Packed(original, panel, depth, "panel") if plan.packs_right else original

    def write(self, b: ProductBuilder, call: Call[Operand]) -> Value:
        tile = RegisterTile(0 if call.rows.length != 1 else None, call.heights, call.count)

        def dot(left: Value, right: Value, sums: Value, unroll: int = 1) -> Value:
            return b.emit("dot", [left, b.permute(right, (1, 0)), sums], [sums.type], tile=tile, unroll=unroll).result

        def one_iteration(counter: Value, carried: list[Value]) -> list[Value]:
            length = call.depth.iteration
            first = Computed(counter, 0, LARGEST_I64_INDEX // length).expr * length
            along_k = Span(b.number(counter) * length, b.number(length), length, first)
            left, right = call.left.phase(call.rows, along_k, 0), call.right.phase(call.columns, along_k, 0)
            return [dot(left, right, carried[0], min(_unroll(call), length))]

        def one_step(counter: Value, carried: list[Value]) -> list[Value]:
            step, (sums,) = Span(b.number(counter), b.number(1), 1), carried
            for phase in range(call.depth.period):
                sums = dot(call.left.phase(call.rows, step, phase), call.right.phase(call.columns, step, phase), sums)
            return [sums]

        start, stop = call.depth.steps.start, call.depth.steps.stop
        if call.depth.iteration:
            start, stop = (end.apply("udiv", call.depth.iteration) for end in (start, stop))
        elif not call.right.needs_phases:
            left, right = call.left.whole(call.rows, call.depth), call.right.whole(call.columns, call.depth)
            return dot(left, right, call.start, min(_unroll(call), call.depth.elements.limit))
        body = one_iteration if call.depth.iteration else one_step
        (sums,) = b.loop(start.value, stop.value, b.i64(1), [call.start], body)
        if loop := sums.defined_by(ops.For):
            loop.lazy = True
        return sums

    def plans(self, work: ProductWork, costs: ProductCosts) -> Iterator[tuple[ProductPlan, float]]:
        longest = min(count_at_lmul(work.total_bits, MAX_LMUL), next_power_of_two(costs.count_for(work.columns)))
        counts = [count for count in COUNTS if count <= longest]
        may_pack_left = (False, True) if work.left.has_plain_rows else (True,)
        for count, packs_left, packs_right in itertools.product(counts, may_pack_left, (False, True)):
            if height := min(_tallest(work, count, packs_left, packs_right), work.rows):
                heights, panel = (
                    tuple(sorted({height, (height + 1) // 2, 1}, reverse=True)),
                    capacity(count, costs.vlen),
                )
                one_tile = ProductPlan(
                    self.name, count, heights, height, panel, LONGEST_DEPTH_BLOCK, panel,
                    packs_left=packs_left, packs_right=packs_right,
                    stages_loads=any(read.is_staged for read in work.right.reads),
                )  # fmt: skip
                for blocked in with_blocks_of_sums(one_tile, work, costs):
                    yield from (_fitted(plan, work, costs) for plan in _with_blocks_along_k(blocked, work, costs))

    def for_any_width(self, plan: ProductPlan, least_width: int, costs: ProductCosts) -> ProductPlan:
        return with_narrow_panels(plan, least_width, costs)


def _unroll(call: Call[Operand]) -> int:
    """Rows that are read in place each move a pointer in every iteration, so a longer iteration pays for them.

    That needs a packed right operand, whose steps all lie within an immediate offset of one address.
    """
    if isinstance(call.right, Packed) and not isinstance(call.left, Packed):
        step_bytes = call.right.own.limit * call.right.dtype.size
        if 2 * UNROLL * step_bytes <= IMMEDIATE_REACH:
            return 2 * UNROLL
    return UNROLL


def _tallest(work: ProductWork, count: int, packs_left: bool, packs_right: bool) -> int:
    """The rows whose sums fit in the registers that the right operand leaves. It may be 0."""
    right, for_one_row = work.right, group(work.total_bits, count)
    spare = max(for_one_row, 2 * group(right.bits, count) if right.bits < work.total_bits else 0)
    if not (packs_right or right.is_plain):
        spare = GROUPS_TO_DEQUANTISE * group(right.widest_bits, count)
    rows_that_fit = max(REGISTERS - spare, 0) // for_one_row
    share_addresses = packs_left or work.left.row_stride <= LARGEST_SHARED_STRIDE
    return min(rows_that_fit, MAX_ROWS_THAT_SHARE_ADDRESSES if share_addresses else MAX_ROWS)


def _with_blocks_along_k(plan: ProductPlan, work: ProductWork, costs: ProductCosts) -> Iterator[ProductPlan]:
    """The longest block whose copies fit in scratch, and blocks whose panel of the right operand stays in L1."""
    panel_bits, bits_in_l1 = plan.panel * work.right.bits, 8 * costs.panel_bytes(plan.packs_left)
    limits = [LONGEST_DEPTH_BLOCK]
    if plan.packs_left:
        limits.append(8 * costs.packed_bytes // (plan.row_block * work.left.bits))
    if plan.packs_right:
        limits.append(8 * costs.packed_bytes // panel_bits)
    if plan.stages_loads:
        staged_bits = plan.panel * sum(read.bits / read.group for read in work.right.reads if read.is_staged)
        limits.append(previous_power_of_two(int(bits_in_l1 / staged_bits)))
    iteration = 0 if plan.packs_left else work.left.iteration
    longest, unit = min(limits), iteration or max(UNROLL, work.right.period)
    for_l1 = min(bits_in_l1 // panel_bits, longest)
    reuses_panel = work.rows > plan.heights[0]
    for depth in sorted({longest, for_l1, previous_power_of_two(for_l1)} if reuses_panel else {longest}, reverse=True):
        if depth < LONGEST_DEPTH_BLOCK:
            depth = max(block_length(work.depth, depth // unit * unit), iteration or 2 * unit)
        has_room = not plan.packs_left and depth + depth // SLACK_SHARE <= longest
        yield replace(plan, depth_block=depth, depth_slack=depth // SLACK_SHARE if has_room else 0)


def _fitted(plan: ProductPlan, work: ProductWork, costs: ProductCosts) -> tuple[ProductPlan, float]:
    """Suits the plan to the last rows and columns, where that is worth code for just these sizes. Then prices it."""
    best = Estimate(plan, work, costs)

    def consider(fitted: ProductPlan) -> Estimate:
        other = Estimate(fitted, work, costs)
        return other if costs.is_worth_reordering(best.instructions, other.instructions) else best

    if (last_rows := work.rows % plan.heights[0]) > 1:
        best = consider(replace(plan, heights=(plan.heights[0], last_rows, 1)))
    last_columns = work.columns % plan.panel
    narrow_count = next_power_of_two(costs.count_for(last_columns))
    if last_columns and work.columns > plan.panel and narrow_count < plan.count:
        best = consider(replace(best.plan, narrow_counts=(narrow_count,)))
    return best.plan, best.with_memory()
