"""Adds up the instructions of one plan of packed dots. Its traffic is that of outer products that pack both sides."""

import math
from functools import cached_property

from tritonrv.compiler.contraction.microkernels.outer_product_costs import Estimate
from tritonrv.compiler.contraction.words import steps_at_once
from tritonrv.compiler.product_plan import ProductPlan
from tritonrv.machine.cost_model import LOOP_OVERHEAD, STRIP_OVERHEAD, AccessPattern
from tritonrv.machine.dot_instructions import SUM_BITS, DotInstruction
from tritonrv.machine.product_costs import BLOCK_OVERHEAD, REGISTER_TILE_OVERHEAD, ProductCosts, ProductWork
from tritonrv.machine.registers import count_at_lmul


class PackedDotEstimate(Estimate):
    """The rows of `work` are rounded up to whole tiles."""

    def __init__(self, plan: ProductPlan, work: ProductWork, costs: ProductCosts, instruction: DotInstruction) -> None:
        super().__init__(plan, work, costs)
        self.instruction = instruction

    @cached_property
    def instructions(self) -> float:
        work, costs, step_bytes = self.work, self.costs, self.instruction.depth
        left = costs.packing(work.left, self.rows, self.depth, as_panel=False)
        if self.instruction.is_matrix:
            left += costs.transposing_steps(self.rows, self.depth, step_bytes)
        along_k = self.plan.reads_right_along_k
        right = costs.packing(work.right, self.width, self.depth, as_panel=not along_k)
        second_copy = costs.transposing_steps if along_k else costs.interleaving_steps
        right += second_copy(self.width, self.depth, step_bytes)
        packing = self.column_blocks * work.rows / self.rows * left + self.row_blocks * self.panels * right
        return self.panels * self._one_panel(self.plan.count) + packing * work.depth / self.depth

    def _one_panel(self, count: int) -> float:
        instruction, costs = self.instruction, self.costs
        vectors_of_sums, lanes = self.work.rows // instruction.rows, count * instruction.rows
        left = (costs.scalar("ld") + costs.scalar("srli")) / steps_at_once(instruction)
        if instruction.is_matrix:
            left = costs.contiguous(8, count_at_lmul(8, 1))
        each_step = vectors_of_sums * (left + costs.packed_multiply_add(instruction, lanes))
        each_step += self.tiles * (costs.contiguous(instruction.word_bits, lanes) + STRIP_OVERHEAD)

        moving_sums = costs.contiguous(SUM_BITS, lanes) + costs.contiguous(SUM_BITS, lanes, writes=True)
        each_block = vectors_of_sums * moving_sums + self.tiles * REGISTER_TILE_OVERHEAD
        if instruction.is_matrix:  # Each row is then read back, with a stride, and added.
            reading = costs.access(AccessPattern.STRIDED, bits=SUM_BITS, count=count)
            each_block += self.work.rows * (reading + LOOP_OVERHEAD + 2 * costs.contiguous(SUM_BITS, count))
        steps = math.ceil(self.work.depth / instruction.depth)
        return steps * each_step + self.depth_blocks * (each_block + self.row_blocks * BLOCK_OVERHEAD)
