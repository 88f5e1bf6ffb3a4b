"""Adds up what one plan of outer products would cost: its instructions, and its traffic through the caches."""

import math
from functools import cached_property

from tritonrv.compiler.contraction.microkernels.microkernel import tiles_needed
from tritonrv.compiler.product_plan import ProductPlan
from tritonrv.compiler.schedule.register_tile import LARGEST_SHARED_STRIDE
from tritonrv.machine.cost_model import UNROLL
from tritonrv.machine.product_costs import (
    BLOCK_OVERHEAD,
    INDEX_OPERATION,
    ITERATION_OVERHEAD,
    REGISTER_TILE_OVERHEAD,
    ROW_ADDRESS_OVERHEAD,
    ROWS_BEFORE_SPILLS,
    UNROLLED_LOOP_OVERHEAD,
    Lines,
    ProductCosts,
    ProductWork,
)
from tritonrv.machine.registers import capacity


class Estimate:
    def __init__(self, plan: ProductPlan, work: ProductWork, costs: ProductCosts) -> None:
        self.plan, self.work, self.costs = plan, work, costs
        # How many there are of each kind of block.
        self.row_blocks = math.ceil(work.rows / plan.row_block)
        self.column_blocks = math.ceil(work.columns / plan.column_block)
        self.depth_blocks = math.ceil(max(work.depth - plan.depth_slack, 1) / plan.depth_block)
        self.panels = math.ceil(work.columns / plan.panel)
        whole_blocks, last_rows = divmod(work.rows, plan.row_block)
        self.tiles = whole_blocks * tiles_needed(plan.row_block, plan.heights) + tiles_needed(last_rows, plan.heights)
        # The sizes of a full block.
        self.rows, self.depth = min(work.rows, plan.row_block), min(work.depth, plan.depth_block)
        self.width = min(work.columns, plan.panel)

    @cached_property
    def instructions(self) -> float:
        plan, work, costs = self.plan, self.work, self.costs
        last_count = min(plan.narrow_counts, default=plan.count)
        cycles = (self.panels - 1) * self._one_panel(plan.count) + self._one_panel(last_count)
        blocks_along_k = work.depth / self.depth
        if plan.packs_left:
            blocks = self.column_blocks * work.rows / self.rows * blocks_along_k
            cycles += blocks * costs.packing(work.left, self.rows, self.depth, as_panel=False)
        if plan.packs_right:
            blocks = self.row_blocks * self.panels * blocks_along_k
            cycles += blocks * costs.packing(work.right, self.width, self.depth, as_panel=True)
        return cycles

    def with_memory(self) -> float:
        """An operand is fetched again for each pass over it, unless it stays in the cache from one to the next."""
        into_l1, into_l2 = map(sum, zip(self._sums_traffic(), self._left_traffic(), self._right_traffic(), strict=True))
        return self.costs.with_traffic(self.instructions, into_l1, into_l2)

    def _one_panel(self, count: int) -> float:
        """The microkernel's work on one panel, for all the rows and all of K."""
        plan, work, costs = self.plan, self.work, self.costs
        row_in_a_step = costs.multiply_add(work, count) + costs.scalar("flw")
        row_in_a_block = costs.contiguous(work.total_bits, count) + costs.contiguous(work.total_bits, count, True)
        if not plan.packs_left and work.left.row_stride > LARGEST_SHARED_STRIDE and work.rows > 1:
            # Each row has a pointer to set up, and to move.
            row_in_a_block += ROW_ADDRESS_OVERHEAD + work.left.index_operations * INDEX_OPERATION
            row_in_a_step += costs.scalar("add") / (UNROLL if work.left.is_contiguous_along_depth else 1)
            if not plan.packs_right and plan.heights[0] > ROWS_BEFORE_SPILLS:
                row_in_a_step += costs.scalar("ld") / UNROLL
        right = costs.contiguous(work.right.bits, count)
        if not plan.packs_right:
            strips = math.ceil(capacity(count, costs.vlen) / work.right.own_run)
            row_in_a_step *= strips
            right = strips * costs.strip_of(work.right, count, along_depth=False, stages=True) / work.right.period
        each_step = work.rows * row_in_a_step + self.tiles * (right + UNROLLED_LOOP_OVERHEAD / UNROLL)
        if work.left.iteration and not plan.packs_left:
            each_step += self.tiles * ITERATION_OVERHEAD / work.left.iteration
        each_block = work.rows * row_in_a_block + self.tiles * REGISTER_TILE_OVERHEAD + self.row_blocks * BLOCK_OVERHEAD
        return work.depth * each_step + self.depth_blocks * each_block

    # Each of these gives the bytes that are fetched into L1, and those that are fetched into L2.

    def _sums_traffic(self) -> tuple[float, float]:
        work, size = self.work, self.work.total_bits / 8
        result = work.rows * work.columns * size
        scratch = self.rows * min(work.columns, self.plan.column_block) * size if self.depth_blocks > 1 else 0
        return self.depth_blocks * result, result + scratch

    def _left_traffic(self) -> tuple[float, float]:
        plan, work, costs, size = self.plan, self.work, self.costs, self.work.left.bytes_read
        whole = work.rows * work.depth * size
        into_l2 = whole * (1 if costs.stays_in_l2(Lines(1, whole)) else self.column_blocks)
        if plan.packs_left:
            packed_size = work.left.bits / 8
            stays = costs.stays_in_l1(
                Lines(2, self.rows * self.depth * packed_size, costs.line_bytes)
            )  # beside a panel
            passes = 1 if stays else self.panels + self.column_blocks
            return whole * self.column_blocks + work.rows * work.depth * packed_size * passes, into_l2
        lines, length = (self.rows, self.depth) if work.left.is_contiguous_along_depth else (self.depth, self.rows)
        if not costs.stays_in_l2(Lines(lines, length * size, work.left_pitch)):
            into_l2 += whole * (math.ceil(self.panels / self.column_blocks) - 1)
        return whole * self.panels * self._fetches_of_a_left_line(), into_l2

    def _fetches_of_a_left_line(self) -> float:
        """How often one pass over a left operand that is not packed fetches each of its cache lines into L1."""
        left, height, line_bytes = self.work.left, self.plan.heights[0], self.costs.line_bytes
        # A register tile has a line open for each of its rows, and takes one scalar of it at a time. If the operand is
        # transposed, it opens one for each step along K, and leaves the rest of that line to the tiles that follow.
        open_lines, scalars_a_visit = (height, 1) if left.is_contiguous_along_depth else (self.depth, height)
        if self.costs.stays_in_l1(Lines(open_lines, line_bytes, self.work.left_pitch)):
            return 1
        return max(line_bytes / (scalars_a_visit * left.bytes_read), 1)

    def _right_traffic(self) -> tuple[float, float]:
        plan, work, costs, size = self.plan, self.work, self.costs, self.work.right.bytes_read
        whole = work.columns * work.depth * size
        into_l2 = whole * (1 if costs.stays_in_l2(Lines(1, whole)) else self.row_blocks)
        if plan.packs_right:
            packed_size = work.right.bits / 8
            passes = (
                self.row_blocks if costs.stays_in_l1(Lines(1, self.depth * plan.panel * packed_size)) else self.tiles
            )
            return whole * self.row_blocks + work.columns * work.depth * packed_size * passes, into_l2
        period = work.right.period
        panel = Lines(math.ceil(self.depth / period), self.width * size * period, work.right_pitch)
        if not costs.stays_in_l2(panel):
            into_l2 += whole * (self.tiles - self.row_blocks)
        return whole * (self.row_blocks if costs.stays_in_l1(panel) else self.tiles), into_l2
