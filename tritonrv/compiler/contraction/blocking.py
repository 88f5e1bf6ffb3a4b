"""Writes the loops that compute one rectangle of a product, in the order of BLIS.

    for a block of rows, for a block of columns:        their sums stay in L2, in scratch
        for a block along K:
            pack the left operand                       if that pays
            for a panel of columns:
                pack the right operand                  if that pays; the panel stays in L1
                run the microkernel down the rows       its sums stay in registers
        run the epilogue

Here the *left* operand, the *rows* and the *columns* are the microkernel's. A plan that is `transposed` swaps the
product's two axes to make them. A light epilogue runs in the microkernel of the last block along K, and then a product
with only one such block never touches scratch for its sums.

An axis with a period is covered once for each phase, so that each pass reads one field of every word.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from tritonrv.compiler.analysis.expressions import ZERO, Expr
from tritonrv.compiler.analysis.ranges.bounds import LARGEST_I64_INDEX
from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.contraction.builder import Computed, ProductBuilder, Span
from tritonrv.compiler.contraction.compensation import CHAIN_LENGTH, GrandTotal
from tritonrv.compiler.contraction.depth import find_depth, iterations_of
from tritonrv.compiler.contraction.microkernels import MICROKERNELS
from tritonrv.compiler.contraction.microkernels.microkernel import Call
from tritonrv.compiler.contraction.operands import InPlace, Steps
from tritonrv.compiler.contraction.planning.survey import Survey
from tritonrv.compiler.contraction.product import COLUMNS, ROWS, Product, Recurrence, Sum, Term, Total
from tritonrv.compiler.contraction.reindexing import Coordinates
from tritonrv.compiler.contraction.result_block import ResultBlock
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import I1
from tritonrv.compiler.numerics.number import Num, where
from tritonrv.compiler.product_plan import ProductPlan
from tritonrv.machine.dot_instructions import Signs

Interval = tuple[Num, Num]  # from the first position up to, but not including, the second
Rectangle = tuple[Interval, Interval]  # along `ROWS` and `COLUMNS`

ROWS_UPDATED_AT_ONCE = 16  # An update copies the old values to scratch first, so it takes only a few rows.


def write_rectangle(
    b: ProductBuilder, product: Product, survey: Survey, plan: ProductPlan, rectangle: Rectangle, is_fallback: bool
) -> None:
    """Unless the code `is_fallback`, it relies on what `stage.py` has checked of the rectangle."""
    axes = (COLUMNS, ROWS) if plan.transposed else (ROWS, COLUMNS)
    periods = [1 if is_fallback else axis.period for axis in product.axes]
    phases: dict[int, Expr] = {}

    def positions(axis: int, span: Span, along: int) -> Expr:
        """`axis` is the product's, and `along` is that of the tile that will have these positions."""
        is_non_negative = product.axes[axis].origin.bounds[0] >= 0 or (survey.relies_on_signs and not is_fallback)
        words = b.coordinate(span, along, lowest=0 if is_non_negative else -LARGEST_I64_INDEX)
        return words * periods[axis] + phases[axis]

    def for_blocks(axis: int, length: int, body: Callable[[Span], None]) -> None:
        period = periods[axis]

        def one_phase(phase: Num) -> None:
            # The mask changes nothing, but tells `numerics/narrowing.py` how small the shifts are.
            phases[axis] = Computed((phase & (period - 1)).value, 0, period - 1).expr if period > 1 else ZERO
            first_word, end = ((side - phase + (period - 1)) >> (period.bit_length() - 1) for side in rectangle[axis])
            b.for_blocks(first_word, end, length, body)

        b.for_each(b.number(0), b.number(period), one_phase)

    def write_block(rows: Span, columns: Span) -> None:
        block = ResultBlock(b, product, axes, positions, rows, columns, plan.panel)
        _BlockWriter(block, survey, plan, is_fallback).write()

    for_blocks(axes[0], plan.row_block, lambda rows: for_blocks(axes[1], plan.column_block, partial(write_block, rows)))


@dataclass(frozen=True)
class _DepthBlock:
    """One block along K of one term."""

    total: Sum
    term: Term
    at: Coordinates  # with the term, and what is known along its K
    steps: Steps
    skips_zeros: Num  # as in `Depth`
    is_first: Num | None  # whether the sum starts here; None if it can't
    is_last: Num | None  # whether the microkernel then runs the epilogue; None if it can't


class _BlockWriter:
    def __init__(self, block: ResultBlock, survey: Survey, plan: ProductPlan, is_fallback: bool) -> None:
        self.block, self.survey, self.plan, self.is_fallback = block, survey, plan, is_fallback
        self.b, self.product, self.microkernel = block.b, block.product, MICROKERNELS[plan.microkernel]

    def write(self) -> None:
        for total in self.product.totals:
            self._compute(total, Coordinates())
        if not self.plan.fuses_epilogue:
            self.block.for_panels(self._write_epilogue)

    def _write_epilogue(self, panel: Span) -> None:
        b, block = self.b, self.block

        def write(rows: Span) -> None:
            block.write_roots(rows, panel, {}, condition=b.true())

        if self.product.old_values and not self.is_fallback:
            b.for_blocks(block.rows.start, block.rows.stop, min(ROWS_UPDATED_AT_ONCE, block.rows.limit), write)
        else:
            write(block.rows)

    def _compute(self, total: Total, at: Coordinates, continues: Element | None = None) -> None:
        """Leaves the total in scratch. If it `continues` the tile that it starts from, it takes that tile's place."""
        if continues:
            self.block.share(total.result, continues)
        else:
            self.block.allocate(total.result)
        if isinstance(total, Sum):
            for term in total.terms:
                self._add_term(total, term, at, starts_sum=term is total.terms[0] and not continues)
            return
        if not continues:
            self.block.assign(total.result, total.start, at)
        iterations = iterations_of(self.b, self.product, total.loop, at)
        with self.block.scope():
            self.block.share(total.carried, total.result)
            self.b.for_each(self.b.number(0), iterations, partial(self._iterate, total, at))

    def _iterate(self, recurrence: Recurrence, outside: Coordinates, iteration: Num) -> None:
        number = Computed(iteration.value, 0, LARGEST_I64_INDEX).expr
        at = replace(outside, iterations={**outside.iterations, recurrence.loop: number})
        for part in recurrence.parts:
            self._compute(part, at, continues=recurrence.carried if recurrence.only_continues else None)
        if not recurrence.only_continues:
            self.block.assign(recurrence.result, recurrence.updated, at)

    def _add_term(self, total: Sum, term: Term, outside: Coordinates, starts_sum: bool) -> None:
        b, plan, period = self.b, self.plan, term.period
        b.loc = term.loc
        depth = find_depth(b, self.product, term, outside)
        at = replace(outside, term=term, known=depth.known)
        usual_steps, slack = max(plan.depth_block // period, 2), plan.depth_slack // period
        compensates = term.is_compensated and self.microkernel.adds_in_one_chain
        if compensates and usual_steps > CHAIN_LENGTH // period:
            usual_steps, slack = CHAIN_LENGTH // period, 0
        iteration = 0 if plan.packs_left else self.survey.iterations[term, self.block.row_axis]
        if iteration:
            usual_steps, slack = max(usual_steps // iteration, 1) * iteration, slack // iteration * iteration
        chain = math.ceil(CHAIN_LENGTH / period / usual_steps) * usual_steps  # in steps; a whole number of blocks
        end = (depth.steps - slack).max(1)  # even with no steps, the sums must start
        grand_total = GrandTotal(self.block, total.result, is_long=end > chain) if compensates else None

        def one_block(first: Num) -> None:
            ends_term = first + usual_steps >= end
            steps = elements = b.span(first, where(ends_term, depth.steps - first, usual_steps), usual_steps + slack)
            if period > 1:
                elements = b.span(first * period, steps.size * period, steps.limit * period)
            block = Steps(steps, elements, period, usual_steps * period, iteration)
            is_first = first.eq(0) if starts_sum else None
            is_last = ends_term if plan.fuses_epilogue and term is total.terms[-1] else None
            along_k = _DepthBlock(total, term, at, block, depth.skips_zeros, is_first, is_last)
            self.block.for_panels(partial(self._add_panel, along_k, self._left_operand(along_k)))
            if grand_total:
                grand_total.take_sums(ends_chain=~ends_term & (first + usual_steps).apply("urem", chain).eq(0))

        b.for_each(b.number(0), end, one_block, usual_steps)
        if grand_total:
            grand_total.give_back()

    def _add_panel(self, along_k: _DepthBlock, left: object, panel: Span) -> None:
        b, plan = self.b, self.plan
        right, signs = self._right_operand(along_k, panel), along_k.term.byte_signs
        if signs and plan.transposed:
            signs = Signs(signs.right, signs.left)

        def run_microkernel(count: int) -> None:
            columns = panel if count == plan.count else b.span(panel.start, panel.size, width_at(count))
            start = self._sums_so_far(along_k, columns)
            b.loc = along_k.term.loc
            call = Call(left, right, self.block.rows, columns, along_k.steps, start, plan.heights, count, signs)
            self._keep(along_k, columns, self.microkernel.write(b, call))

        def width_at(count: int) -> int:
            return plan.panel * count // plan.count

        def run_narrowest(count: int, *longer: int) -> None:
            if longer:
                b.when(panel.size <= width_at(count), partial(run_microkernel, count), partial(run_narrowest, *longer))
            else:
                run_microkernel(count)

        run_narrowest(*plan.narrow_counts, plan.count)

    def _left_operand(self, along_k: _DepthBlock) -> object:
        left = self._in_place(along_k, self.block.row_axis)
        return self.microkernel.left_operand(left, self.block.rows, along_k.steps, self.plan)

    def _right_operand(self, along_k: _DepthBlock, panel: Span) -> object:
        right = self._in_place(along_k, self.block.column_axis)
        if self.plan.stages_loads:
            for load, group in self.survey.staged_loads[along_k.term, self.block.column_axis].items():
                right.stage(load, group, panel, along_k.steps)
        return self.microkernel.right_operand(right, panel, along_k.steps, self.plan)

    def _in_place(self, along_k: _DepthBlock, axis: int) -> InPlace:
        return InPlace(self.b, self.product, along_k.at, axis, lambda span: self.block.positions(axis, span, 0))

    def _sums_so_far(self, along_k: _DepthBlock, panel: Span) -> Value:
        """The sum's start in its first block along K, and afterwards what the block before has left in scratch."""
        block, total = self.block, along_k.total

        def start() -> list[Value]:
            if total.start:
                return [block.tile(total.start, panel, Coordinates(iterations=along_k.at.iterations))]
            zero = Num(self.b, self.b.const(0, along_k.term.sum_dtype))
            if zero.dtype.is_float:  # only -0 leaves every sum as it is
                zero = where(along_k.skips_zeros, zero, -0.0)
            return [self.b.broadcast(zero.value, (block.rows.length, panel.length))]

        def kept() -> list[Value]:
            return [block.load(total.result, block.rows, panel)]

        (sums,) = kept() if along_k.is_first is None else self.b.branch(along_k.is_first.value, start, kept)
        if choice := sums.defined_by(ops.If):
            choice.lazy = True
        return sums

    def _keep(self, along_k: _DepthBlock, panel: Span, sums: Value) -> None:
        """Sends a microkernel's sums through the epilogue if they are finished, and otherwise to scratch."""
        b, block, result = self.b, self.block, along_k.total.result
        is_finished = b.const(0, I1) if along_k.is_last is None else along_k.is_last.value
        if is_finished.constant != 0:
            block.write_roots(block.rows, panel, {result: sums}, is_finished)
        if is_finished.constant != 1:
            block.store(result, panel, sums, b.negate(is_finished))
