"""Outer products of bytes by a dot or a matrix instruction, which takes several bytes along K at once.

Each instruction of `machine/dot_instructions.py` is one entry of the table. Both operands are always packed, by
`words.py`, and `packed_dot_costs.py` prices the plans. The sums are those of plain arithmetic, bit for bit: each factor
is known to fit a byte, and additions that wrap at 32 bits give the same in any order.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tritonrv.compiler.contraction.builder import ProductBuilder, Span
from tritonrv.compiler.contraction.microkernels.microkernel import Call, block_length
from tritonrv.compiler.contraction.microkernels.packed_dot_costs import PackedDotEstimate
from tritonrv.compiler.contraction.microkernels.panels import with_blocks_of_sums, with_narrow_panels
from tritonrv.compiler.contraction.operands import InPlace, Steps
from tritonrv.compiler.contraction.words import Words, in_units, pack_left, pack_right, steps_at_once
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.schedule import RegisterTile
from tritonrv.compiler.ir.types import I32, INTEGERS, DType, Shape
from tritonrv.compiler.numerics.number import Num
from tritonrv.compiler.product_plan import ProductPlan
from tritonrv.compiler.schedule.register_tile import LARGEST_SHARED_STRIDE, MAX_ROWS_THAT_SHARE_ADDRESSES
from tritonrv.compiler.transforms.scratch import new_buffer, strided_pointers
from tritonrv.machine.dot_instructions import COUNT_OF_A_TILE, SUM_BITS, DotInstruction
from tritonrv.machine.product_costs import MAX_PERIOD, ProductCosts, ProductWork
from tritonrv.machine.registers import (
    COUNTS,
    MAX_LMUL,
    REGISTERS,
    capacity,
    count_at_lmul,
    group,
    previous_power_of_two,
)

SHORTEST_DEPTH_BLOCK = 2 * MAX_PERIOD  # It holds at least two whole steps of any period, and of any instruction.


class PackedDots:
    """The `count` and the `heights` of a plan are those of its columns and its rows, as if they were outer products."""

    can_fuse_epilogue = True
    adds_in_one_chain = True

    def __init__(self, instruction: DotInstruction) -> None:
        self.instruction, self.name = instruction, instruction.name

    def left_operand(self, original: InPlace, rows: Span, depth: Steps, plan: ProductPlan) -> Words:
        return pack_left(original, rows, depth, self.instruction)

    def right_operand(self, original: InPlace, panel: Span, depth: Steps, plan: ProductPlan) -> Words:
        return pack_right(original, panel, depth, self.instruction, plan.reads_right_along_k)

    def write(self, b: ProductBuilder, call: Call[Words]) -> Value:
        if not self.instruction.is_matrix:
            return self._add_steps(b, call, call.start)
        # The sums lie column by column in their registers. They are stored so, and read back by rows.
        height, lanes = self.instruction.rows, self.instruction.rows * call.columns.limit
        tiles = in_units(b, call.rows, height)
        products = self._add_steps(b, call, b.broadcast(b.const(0, I32), (tiles.length, lanes)))
        buffer = new_buffer(b, tiles.limit * lanes * I32.size)
        b.store(strided_pointers(b, buffer, products.shape, (lanes * I32.size, I32.size)), products)
        row, column = (b.number(b.positions(call.start.shape, axis)) for axis in (0, 1))
        lane = column * height + (row & (height - 1))
        tile_starts = b.apply("addptr", buffer, (row >> (height.bit_length() - 1)).value, size=lanes * I32.size)
        return b.apply("add", call.start, b.load(b.apply("addptr", tile_starts, lane.value, size=I32.size), I32))

    def _add_steps(self, b: ProductBuilder, call: Call[Words], start: Value) -> Value:
        """The loop along K. `start` has the shape of a `packed_dot`'s sums."""
        instruction, (rows, lanes) = self.instruction, start.shape
        assert call.byte_signs
        word, at_once = INTEGERS[instruction.word_bits], steps_at_once(instruction)
        heights = tuple(height // instruction.rows for height in call.heights)
        tile = RegisterTile(0 if rows != 1 else None, heights, call.count * instruction.rows)
        attributes: dict[str, Any] = {"kind": instruction.name, "signed": tuple(call.byte_signs), "tile": tile}

        def load(operand: Words, step: Num, shape: Shape, dtype: DType) -> Value:
            first = b.apply("addptr", operand.base, step.value, size=operand.step_stride)
            return b.load(strided_pointers(b, first, shape, (operand.tile_stride, dtype.size)), dtype)

        def one_iteration(counter: Value, carried: list[Value]) -> list[Value]:
            step = b.number(counter)
            lefts = b.number(load(call.left, step, (rows, instruction.tile_lanes), INTEGERS[word.bits * at_once]))
            for number in range(at_once):
                left = b.resize((lefts >> number * word.bits).value, word)
                right = load(call.right, step + number, (1, lanes), word)
                carried = b.emit("packed_dot", [left, right, *carried], [start.type], **attributes).results
            return carried

        (sums,) = b.loop(b.i64(0), call.left.steps.size.value, b.i64(at_once), [start], one_iteration)
        if loop := sums.defined_by(ops.For):
            loop.lazy = True
        return sums

    def for_any_width(self, plan: ProductPlan, least_width: int, costs: ProductCosts) -> ProductPlan:
        narrow_counts = with_narrow_panels(plan, least_width, costs).narrow_counts
        return replace(plan, narrow_counts=tuple(count for count in narrow_counts if count in self._counts()))

    def plans(self, work: ProductWork, costs: ProductCosts) -> Iterator[tuple[ProductPlan, float]]:
        instruction = self.instruction
        if not (work.has_byte_factors and instruction.is_in(costs.target)):
            return
        rows = math.ceil(work.rows / instruction.rows) * instruction.rows
        work = replace(work, left=replace(work.left, bits=8), right=replace(work.right, bits=8), rows=rows)
        for count, along_k in itertools.product(self._counts(), (False, True)):
            heights, panel = self._heights(count, rows), capacity(count, costs.vlen)
            one_tile = ProductPlan(
                self.name, count, heights, heights[0], panel, SHORTEST_DEPTH_BLOCK, panel,
                packs_left=True, packs_right=True, reads_right_along_k=along_k,
                stages_loads=not along_k and any(read.is_staged for read in work.right.reads),
            )  # fmt: skip
            for blocked in with_blocks_of_sums(one_tile, work, costs):
                plan = self._with_block_along_k(blocked, work, costs)
                yield plan, PackedDotEstimate(plan, work, costs, instruction).with_memory()

    def _counts(self) -> list[int]:
        """The sums of each row, or of each tile of rows, are one register group. It holds at least one tile."""
        least = COUNT_OF_A_TILE if self.instruction.is_matrix else 1
        return [
            count for count in COUNTS if least <= count * self.instruction.rows <= count_at_lmul(SUM_BITS, MAX_LMUL)
        ]

    def _heights(self, count: int, rows: int) -> tuple[int, ...]:
        """The tallest register tile that fits, then one for the rows that it leaves over, then the least."""
        instruction, lanes = self.instruction, count * self.instruction.rows
        for_each_row = group(SUM_BITS, lanes) + (1 if instruction.is_matrix else 0)
        needed = rows // instruction.rows
        tallest = min(
            (REGISTERS - group(instruction.word_bits, lanes)) // for_each_row, MAX_ROWS_THAT_SHARE_ADDRESSES, needed
        )
        heights = sorted({tallest, needed % tallest or (tallest + 1) // 2, 1}, reverse=True)
        return tuple(height * instruction.rows for height in heights)

    def _with_block_along_k(self, plan: ProductPlan, work: ProductWork, costs: ProductCosts) -> ProductPlan:
        """The panel stays in L1, and the copies of the left operand fit its share of scratch."""
        is_matrix = self.instruction.is_matrix
        copies_of_left = 2 if is_matrix else 1
        limits = [
            costs.panel_bytes(packs_left=True) // plan.panel,
            costs.packed_bytes // (copies_of_left * plan.row_block),
        ]
        if not is_matrix:  # Its rows are read as scalars, and should share a few addresses.
            limits.append(LARGEST_SHARED_STRIDE)
        depth = max(block_length(work.depth, previous_power_of_two(min(limits))), SHORTEST_DEPTH_BLOCK)
        return replace(plan, depth_block=depth)
