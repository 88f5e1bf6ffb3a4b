"""Outer products: for each step along K, one vector of the right operand meets one scalar of the left for each row.

This is the microkernel of every large product. With so few rows that each element of the right operand is used by a
single register tile, it packs nothing, and dequantises in registers.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from tritonrv.compiler.contraction.builder import ProductBuilder, Span
from tritonrv.compiler.contraction.microkernels.microkernel import Call, block_length, tiles_needed
from tritonrv.compiler.contraction.operands import Layout, Packed
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.schedule import RegisterTile
from tritonrv.compiler.product_plan import ProductPlan
from tritonrv.machine.cost_model import LOOP_OVERHEAD, UNROLL
from tritonrv.machine.product_costs import BLOCK_OVERHEAD, REGISTER_TILE_OVERHEAD, ROW_ADDRESS_OVERHEAD, ROWS_BEFORE_SPILLS, ProductCosts, ProductWork
from tritonrv.machine.registers import COUNTS, MAX_LMUL, REGISTERS, capacity, count_at_lmul, group

# A row that is read in place needs a scalar register for its address. Packed rows share one.
MAX_ROWS_IN_PLACE = 11
MAX_PACKED_ROWS = 15
GROUPS_TO_DEQUANTISE = 4  # for the words, the scales and the values between them
MAX_NARROW_MICROKERNELS = 2
IMMEDIATE_REACH = 2048  # bytes
LONGEST_DEPTH_BLOCK = 1 << 20  # where nothing is packed


class OuterProducts:
    name = "outer_products"
    stages_loads = True

    def left_layout(self, period: int) -> Layout:
        return "rows"

    def write(self, b: ProductBuilder, call: Call) -> Value:
        tile = RegisterTile(0 if call.rows.length != 1 else None, call.heights, call.count)

        def dot(left: Value, right: Value, sums: Value, unroll: int = 1) -> Value:
            return b.emit("dot", [left, b.permute(right, (1, 0)), sums], [sums.type], tile=tile, unroll=unroll).result

        if not call.right.needs_phases:
            left, right = call.left.whole(call.rows, call.depth), call.right.whole(call.columns, call.depth)
            return dot(left, right, call.start, min(_unroll(call), call.depth.elements.limit))

        def one_step(counter: Value, carried: list[Value]) -> list[Value]:
            step, (sums,) = Span(b.number(counter), b.number(1), 1), carried
            for phase in range(call.depth.period):
                sums = dot(call.left.phase(call.rows, step, phase), call.right.phase(call.columns, step, phase), sums)
            return [sums]

        steps = call.depth.steps
        (sums,) = b.loop(steps.start.value, steps.stop.value, b.i64(1), [call.start], one_step)
        if loop := sums.defined_by(ops.For):
            loop.lazy = True
        return sums

    def plans(self, work: ProductWork, costs: ProductCosts) -> Iterator[tuple[ProductPlan, float]]:
        longest = min(count_at_lmul(work.total_bits, MAX_LMUL), 2 * costs.count_for(work.columns) - 1)
        for count in [count for count in COUNTS if count <= longest]:
            for packs_left in (False, True) if work.left.is_plain else (True,):
                for packs_right in (False, True):
                    for plan in self._blockings(work, costs, count, packs_left, packs_right):
                        yield _refined(plan, work, costs)

    def for_any_width(self, plan: ProductPlan, least_width: int, costs: ProductCosts) -> ProductPlan:
        halves = [plan.count >> halvings for halvings in range(MAX_NARROW_MICROKERNELS, 0, -1)]
        useful = [count for count in halves if count >= costs.count_for(least_width) or count in plan.narrow_counts]
        return replace(plan, narrow_counts=tuple(useful) or plan.narrow_counts)

    def _blockings(
        self, work: ProductWork, costs: ProductCosts, count: int, packs_left: bool, packs_right: bool
    ) -> Iterator[ProductPlan]:
        height = min(_tallest(work, count, packs_left, packs_right), work.rows)
        if height < 1:
            return
        panel, total_bytes = capacity(count, costs.vlen), work.total_bits // 8
        side = math.isqrt(costs.sums_bytes // work.sums // total_bytes)
        wide = block_length(max(work.columns, panel), max(side // panel, 1) * panel)
        for column_block in sorted({panel, wide} if packs_left or work.rows > height else {panel}):
            most_rows = costs.sums_bytes // work.sums // total_bytes // column_block
            row_block = height if work.rows <= height else block_length(work.rows, max(most_rows // height, 1) * height)
            longest = LONGEST_DEPTH_BLOCK
            if packs_left:
                longest = min(longest, costs.packed_bytes * 8 // (row_block * work.left.bits))
            if packs_right:
                longest = min(longest, costs.packed_bytes * 8 // (panel * work.right.bits))
            if staged_bits := sum(read.bits / read.group for read in work.right.reads if read.is_staged):
                fits_l1 = int(costs.panel_bytes(packs_left) * 8 / (panel * staged_bits))
                longest = min(longest, 1 << max(fits_l1.bit_length() - 1, 0))
            for_l1 = min(costs.panel_bytes(packs_left) * 8 // (panel * work.right.bits), longest)
            unit = max(UNROLL, work.right.period)
            heights = tuple(sorted({height, (height + 1) // 2, 1}, reverse=True))
            depths = {longest, for_l1, 1 << max(for_l1.bit_length() - 1, 0)} if work.rows > height else {longest}
            for depth in sorted({max(each // unit, 1) * unit for each in depths}, reverse=True):
                depth = depth if depth == LONGEST_DEPTH_BLOCK else max(block_length(work.depth, depth), 2 * unit)
                yield ProductPlan(
                    self.name, False, count, heights, row_block, column_block, depth, panel,
                    depth_slack=0 if packs_left or depth >= longest else depth // 3,
                    packs_left=packs_left, packs_right=packs_right,
                )  # fmt: skip


def _unroll(call: Call) -> int:
    """Rows that are read in place each move a pointer in every iteration, so a longer iteration pays for them.

    That needs a packed right operand, whose steps all lie within an immediate offset of one address.
    """
    if isinstance(call.right, Packed) and not isinstance(call.left, Packed):
        step_bytes = call.right.own.limit * call.right.dtype.size
        if 2 * UNROLL * step_bytes <= IMMEDIATE_REACH:
            return 2 * UNROLL
    return UNROLL


def _tallest(work: ProductWork, count: int, packs_left: bool, packs_right: bool) -> int:
    for_one_row, for_one_factor = group(work.total_bits, count), group(work.right.bits, count)
    spare = max(for_one_row, 2 * for_one_factor if work.right.bits < work.total_bits else 0)
    if not (packs_right or work.right.is_plain):
        spare = GROUPS_TO_DEQUANTISE * group(max(work.right.bits, *(read.bits for read in work.right.reads)), count)
    return min((REGISTERS - spare) // for_one_row, MAX_PACKED_ROWS if packs_left else MAX_ROWS_IN_PLACE)


def _refined(plan: ProductPlan, work: ProductWork, costs: ProductCosts) -> tuple[ProductPlan, float]:
    """Fits the plan to what is left over of the rows and the columns, where that is worth code for just these sizes."""
    cycles = _instructions(plan, work, costs)
    last_rows, last_columns = work.rows % plan.heights[0], work.columns % plan.panel
    refinements: list[dict[str, tuple[int, ...]]] = []
    if last_rows > 1:
        refinements.append({"heights": (plan.heights[0], last_rows, 1)})
    narrow_count = 1 << (costs.count_for(last_columns) - 1).bit_length()
    if last_columns and work.columns > plan.panel and narrow_count < plan.count:
        refinements.append({"narrow_counts": (narrow_count,)})
    for changes in refinements:
        refined = replace(plan, **changes)  # type: ignore[arg-type]
        if costs.is_worth_reordering(cycles, refined_cycles := _instructions(refined, work, costs)):
            plan, cycles = refined, refined_cycles
    return plan, costs.with_traffic(cycles, *_traffic(plan, work, costs))


def _tiles(plan: ProductPlan, work: ProductWork) -> int:
    """How many register tiles run down one panel."""
    whole_blocks, last_rows = divmod(work.rows, plan.row_block)
    return whole_blocks * tiles_needed(plan.row_block, plan.heights) + tiles_needed(last_rows, plan.heights)


def _instructions(plan: ProductPlan, work: ProductWork, costs: ProductCosts) -> float:
    row_blocks, column_blocks = math.ceil(work.rows / plan.row_block), math.ceil(work.columns / plan.column_block)
    depth_blocks, panels = math.ceil(max(work.depth - plan.depth_slack, 1) / plan.depth_block), math.ceil(work.columns / plan.panel)
    tiles = _tiles(plan, work)

    def one_panel(count: int) -> float:
        each_row = costs.multiply_add(work, count) + costs.scalar("flw")
        if not plan.packs_left and work.rows > 1:  # it has a pointer to move, once for each unrolled group or else for each step
            each_row += costs.scalar("add") / (UNROLL if work.left.is_contiguous_along_depth else 1)
        right = costs.contiguous(work.right.bits, count)
        if not plan.packs_right:
            strips = math.ceil(capacity(count, costs.vlen) / work.right.own_run)
            each_row *= strips
            right = strips * costs.strip_of(work.right, False, count, stages=True) / work.right.period
        sums = costs.contiguous(work.total_bits, count) + costs.contiguous(work.total_bits, count, writes=True)
        if not plan.packs_left:
            sums += ROW_ADDRESS_OVERHEAD
            if not plan.packs_right and plan.heights[0] > ROWS_BEFORE_SPILLS:
                each_row += costs.scalar("ld") / UNROLL
        steps = work.depth * (work.rows * each_row + tiles * (right + LOOP_OVERHEAD / UNROLL / 4))
        return steps + depth_blocks * (work.rows * sums + tiles * REGISTER_TILE_OVERHEAD + row_blocks * BLOCK_OVERHEAD)

    last_count = min(plan.narrow_counts, default=plan.count)
    cycles = (panels - 1) * one_panel(plan.count) + one_panel(last_count)
    rows, depth = min(work.rows, plan.row_block), min(work.depth, plan.depth_block)
    if plan.packs_left:
        cycles += column_blocks * work.rows / rows * work.depth / depth * costs.packing(work.left, rows, depth, False)
    if plan.packs_right:
        width = min(work.columns, plan.panel)
        cycles += row_blocks * panels * work.depth / depth * costs.packing(work.right, width, depth, True)
    return cycles


def _traffic(plan: ProductPlan, work: ProductWork, costs: ProductCosts) -> tuple[float, float]:
    """The bytes fetched into L1 and into L2. An operand is fetched again for each pass over it that it can't outlast."""
    row_blocks, column_blocks = math.ceil(work.rows / plan.row_block), math.ceil(work.columns / plan.column_block)
    depth_blocks, panels = math.ceil(max(work.depth - plan.depth_slack, 1) / plan.depth_block), math.ceil(work.columns / plan.panel)
    rows, depth, width = min(work.rows, plan.row_block), min(work.depth, plan.depth_block), min(work.columns, plan.panel)
    tiles = _tiles(plan, work)
    left_size, right_size = work.left.bytes_read, work.right.bytes_read
    left_bytes, right_bytes = work.rows * work.depth * left_size, work.columns * work.depth * right_size
    sums_bytes = work.rows * work.columns * work.total_bits / 8
    into_l1 = depth_blocks * sums_bytes
    into_l2 = sums_bytes
    if depth_blocks > 1:  # the scratch that they wait in is fetched once too
        into_l2 += rows * min(work.columns, plan.column_block) * work.total_bits / 8

    def passes_from_dram(lines: int, line_bytes: float, pitch: int | None, passes: int) -> int:
        return 1 if costs.stays_in_l2(lines, line_bytes, pitch) else passes

    into_l2 += left_bytes * passes_from_dram(1, left_bytes, 0, column_blocks)
    into_l2 += right_bytes * passes_from_dram(1, right_bytes, 0, row_blocks)
    if plan.packs_left:
        packed = rows * depth * work.left.bits / 8
        passes = 1 if costs.stays_in_l1(1, 2 * packed, 0) else panels + column_blocks
        into_l1 += left_bytes * column_blocks + work.rows * work.depth * work.left.bits / 8 * passes
    else:
        lines = (rows, depth * left_size) if work.left.is_contiguous_along_depth else (depth, rows * left_size)
        into_l2 += left_bytes * (passes_from_dram(*lines, work.left_pitch, math.ceil(panels / column_blocks)) - 1)
        # Where the rows of one register tile evict each other, every scalar fetches a line.
        thrashes = not costs.stays_in_l1(plan.heights[0], costs.line_bytes, work.left_pitch)
        into_l1 += left_bytes * panels * (costs.line_bytes / left_size if thrashes else 1)
    if plan.packs_right:
        packed_bytes = work.columns * work.depth * work.right.bits / 8
        stays = costs.stays_in_l1(1, depth * plan.panel * work.right.bits / 8, 0)
        into_l1 += right_bytes * row_blocks + packed_bytes * (row_blocks if stays else tiles)
    else:
        lines_along_k = math.ceil(depth / work.right.period), width * right_size * work.right.period, work.right_pitch
        into_l1 += right_bytes * (row_blocks if costs.stays_in_l1(*lines_along_k) else tiles)
        into_l2 += right_bytes * (passes_from_dram(*lines_along_k, math.ceil(tiles / row_blocks)) - 1) * row_blocks
    return into_l1, into_l2
