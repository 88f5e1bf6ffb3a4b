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

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from tritonrv.compiler.analysis.expressions import ZERO, Expr
from tritonrv.compiler.analysis.indexing import Condition
from tritonrv.compiler.analysis.ranges.bounds import LARGEST_I64_INDEX
from tritonrv.compiler.analysis.tile_graph import element_of
from tritonrv.compiler.contraction.builder import Computed, ProductBuilder, Span
from tritonrv.compiler.contraction.depth import find_depth
from tritonrv.compiler.contraction.microkernels import MICROKERNELS
from tritonrv.compiler.contraction.microkernels.microkernel import Call
from tritonrv.compiler.contraction.operands import InPlace, Operand, Packed, Steps
from tritonrv.compiler.contraction.product import COLUMNS, ROWS, Product, Sum, Term
from tritonrv.compiler.contraction.reindexing import Reindexer
from tritonrv.compiler.contraction.survey import Survey
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.rewrite import clone
from tritonrv.compiler.ir.types import I1, Type
from tritonrv.compiler.numerics.number import Num, where
from tritonrv.compiler.product_plan import ProductPlan
from tritonrv.compiler.transforms.scratch import new_buffer, strided_pointers

Interval = tuple[Num, Num]  # from the first position up to, but not including, the second
Rectangle = tuple[Interval, Interval]  # along `ROWS` and `COLUMNS`

ROWS_UPDATED_AT_ONCE = 16  # An update in place copies the old values to scratch first, so it takes only a few rows.


@dataclass(frozen=True)
class _DepthBlock:
    """One block along K of one term."""

    total: Sum
    term: Term
    known: list[Condition]  # as in `Depth`
    steps: Steps
    is_first: Num | None  # whether the sum starts here; None if it can't
    is_last: Num | None  # whether the microkernel then runs the epilogue; None if it can't


class Blocking:
    """Unless it `is_fallback`, no row or column may be negative, and no two elements may have the same address."""

    rows: Span  # of the block that is being written
    columns: Span

    def __init__(self, b: ProductBuilder, product: Product, survey: Survey, plan: ProductPlan, is_fallback: bool) -> None:
        self.b, self.product, self.survey, self.plan, self.is_fallback = b, product, survey, plan, is_fallback
        self.microkernel = MICROKERNELS[plan.microkernel]
        self.row_axis, self.column_axis = (COLUMNS, ROWS) if plan.transposed else (ROWS, COLUMNS)
        self.phases: dict[int, Expr] = {}  # along each axis of the product
        self.buffers: dict[Sum, Value] = {}

    def write(self, rectangle: Rectangle) -> None:
        b, plan = self.b, self.plan

        def in_blocks(rows: Interval, columns: Interval) -> None:
            b.for_blocks(*rows, plan.row_block, lambda block: in_blocks_of_columns(block, columns))

        def in_blocks_of_columns(rows: Span, columns: Interval) -> None:
            b.for_blocks(*columns, plan.column_block, partial(self._write_block, rows))

        def in_phases_of_columns(rows: Interval) -> None:
            self._for_phases(self.column_axis, rectangle[self.column_axis], partial(in_blocks, rows))

        self._for_phases(self.row_axis, rectangle[self.row_axis], in_phases_of_columns)

    def _for_phases(self, axis: int, interval: Interval, body: Callable[[Interval], None]) -> None:
        """Gives `body` the words that have a field of each phase in the interval."""
        period = self.product.axes[axis].period

        def one_phase(phase: Num) -> None:
            self.phases[axis] = Computed((phase & (period - 1)).value, 0, period - 1).expr if period > 1 else ZERO
            start, stop = ((end - phase + (period - 1)) >> (period.bit_length() - 1) for end in interval)
            body((start, stop))

        self.b.for_each(self.b.number(0), self.b.number(period), one_phase)

    def _write_block(self, rows: Span, columns: Span) -> None:
        b = self.b
        self.rows, self.columns = rows, columns
        for each in self.product.sums:
            self.buffers[each] = new_buffer(b, rows.limit * columns.limit * each.result.dtype.size)
            for term in each.terms:
                b.loc = term.loc
                self._add_term(each, term)
        if not self.plan.fuses_epilogue:
            self._for_panels(self._write_epilogue)

    def _for_panels(self, body: Callable[[Span], None]) -> None:
        columns = self.columns
        if self.plan.panel >= columns.limit:
            body(columns)
        else:
            self.b.for_blocks(columns.start, columns.stop, self.plan.panel, body)

    def _write_epilogue(self, panel: Span) -> None:
        def write(rows: Span) -> None:
            self._write_roots(rows, panel, self._sums_in_scratch(rows, panel), self.b.true())

        if self.product.in_place and not self.is_fallback:
            self.b.for_blocks(self.rows.start, self.rows.stop, min(ROWS_UPDATED_AT_ONCE, self.rows.limit), write)
        else:
            write(self.rows)

    def _add_term(self, total: Sum, term: Term) -> None:
        b, plan = self.b, self.plan
        depth = find_depth(b, self.product, term)
        block_steps = max(plan.depth_block // term.period, 2)
        most_steps = block_steps + plan.depth_slack // term.period
        end = (depth.steps - (most_steps - block_steps)).max(1)  # even with no steps, the sums must start

        def one_block(first: Num) -> None:
            ends_term = first + block_steps >= end
            steps = elements = b.span(first, where(ends_term, depth.steps - first, block_steps), most_steps)
            if term.period > 1:
                elements = b.span(first * term.period, steps.size * term.period, most_steps * term.period)
            is_first = first.eq(0) if term is total.terms[0] else None
            is_last = ends_term if term is total.terms[-1] and plan.fuses_epilogue else None
            block = _DepthBlock(total, term, depth.known, Steps(steps, elements, term.period, block_steps * term.period), is_first, is_last)
            self._for_panels(partial(self._add_panel, block, self._left_operand(block)))

        b.for_each(b.number(0), end, one_block, block_steps)

    def _add_panel(self, block: _DepthBlock, left: Operand, panel: Span) -> None:
        b, plan = self.b, self.plan
        right = self._right_operand(block, panel)

        def run_microkernel(columns: Span, count: int) -> None:
            b.loc = block.term.loc
            start = self._sums_so_far(block, columns)
            call = Call(left, right, self.rows, columns, block.steps, start, plan.heights, count)
            self._keep(block, columns, self.microkernel.write(b, call))

        def run_narrowest(counts: tuple[int, ...]) -> None:
            if not counts:
                run_microkernel(panel, plan.count)
                return
            width = plan.panel * counts[0] // plan.count
            narrow = lambda: run_microkernel(b.span(panel.start, panel.size, width), counts[0])  # noqa: E731
            b.when(panel.size <= width, narrow, partial(run_narrowest, counts[1:]))

        run_narrowest(plan.narrow_counts)

    def _left_operand(self, block: _DepthBlock) -> Operand:
        left = self._in_place(block, self.row_axis)
        if not self.plan.packs_left:
            return left
        return Packed(left, self.rows, block.steps, self.microkernel.left_layout(block.term.period))

    def _right_operand(self, block: _DepthBlock, panel: Span) -> Operand:
        right = self._in_place(block, self.column_axis)
        if self.microkernel.stages_loads and not self.is_fallback:
            for load, group in self.survey.staged_loads[block.term, self.column_axis].items():
                right.stage(load, group, panel, block.steps)
        return Packed(right, panel, block.steps, "panel") if self.plan.packs_right else right

    def _in_place(self, block: _DepthBlock, axis: int) -> InPlace:
        positions = partial(self._positions, axis, along=0)
        return InPlace(self.b, self.product, block.term, axis, block.known, positions)

    def _positions(self, axis: int, span: Span, along: int) -> Expr:
        lowest = -LARGEST_I64_INDEX if self.is_fallback else 0
        return self.b.coordinate(span, along, lowest) * self.product.axes[axis].period + self.phases[axis]

    def _reindexer(self, rows: Span, panel: Span, sums: Mapping[Value, Value]) -> Reindexer:
        positions = {
            self.row_axis: self._positions(self.row_axis, rows, along=0),
            self.column_axis: self._positions(self.column_axis, panel, along=1),
        }
        return Reindexer(self.b, self.product, positions, given=sums)

    def _pointers_to(self, total: Sum, rows: Span, panel: Span) -> Value:
        """The sums lie panel by panel, so that those of a register tile are contiguous and spread over L1's sets."""
        size, width = total.result.dtype.size, min(self.plan.panel, self.columns.limit)
        first = (panel.start - self.columns.start) * self.rows.limit + (rows.start - self.rows.start) * width
        start = self.b.apply("addptr", self.buffers[total], first.value, size=size)
        return strided_pointers(self.b, start, (rows.length, panel.length), (width * size, size))

    def _sums_in_scratch(self, rows: Span, panel: Span) -> dict[Value, Value]:
        return {each.result: self.b.load(self._pointers_to(each, rows, panel), each.result.dtype) for each in self.buffers}

    def _sums_so_far(self, block: _DepthBlock, panel: Span) -> Value:
        """The sum's start in its first block along K, and afterwards what the block before has left in scratch."""
        b, total, rows = self.b, block.total, self.rows

        def start() -> list[Value]:
            reindexer = self._reindexer(rows, panel, self._sums_in_scratch(rows, panel))
            value = reindexer.value(total.start) if total.start else b.const(0, total.result.dtype)
            return [b.broadcast(value, (rows.length, panel.length))]

        def kept() -> list[Value]:
            return [b.load(self._pointers_to(total, rows, panel), total.result.dtype)]

        (sums,) = kept() if block.is_first is None else b.branch(block.is_first.value, start, kept)
        if choice := sums.defined_by(ops.If):
            choice.lazy = True
        return sums

    def _keep(self, block: _DepthBlock, panel: Span, sums: Value) -> None:
        """Sends a microkernel's sums through the epilogue if they are finished, and otherwise to scratch."""
        b, is_finished = self.b, self.b.const(0, I1) if block.is_last is None else block.is_last.value
        if is_finished.constant != 0:
            self._write_roots(self.rows, panel, {block.total.result: sums}, is_finished)
        if is_finished.constant != 1:
            b.store(self._pointers_to(block.total, self.rows, panel), sums, b.negate(is_finished))

    def _write_roots(self, rows: Span, panel: Span, sums: Mapping[Value, Value], condition: Value) -> None:
        """Every value is computed before the first is stored, since one may need the old value of another."""
        b, index, shape = self.b, self.product.index, (rows.length, panel.length)
        reindexer = self._reindexer(rows, panel, sums)
        all_operands = []
        for root in self.product.roots:
            pointer = b.broadcast(reindexer.pointer(root, index), shape)
            value = b.broadcast(reindexer.value(element_of(root.value, index)), shape)
            mask = b.apply("and", reindexer.mask(root, index), condition)
            all_operands.append([pointer, value, b.broadcast(mask, shape) if mask.shape else mask])
        for root, operands in zip(self.product.roots, all_operands, strict=True):
            b.loc = root.loc
            types = [Type(result.dtype, shape) for result in root.results]
            b.emit(root.name, operands, types, [clone(region, root.loc) for region in root.regions], **root.attrs)
