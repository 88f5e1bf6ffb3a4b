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
from functools import partial

from tritonrv.compiler.analysis.expressions import ZERO, Expr
from tritonrv.compiler.analysis.tile_graph import Element, element_of
from tritonrv.compiler.contraction.builder import Computed, ProductBuilder, Span
from tritonrv.compiler.contraction.depth import Depth, find_depth
from tritonrv.compiler.contraction.microkernels import MICROKERNELS
from tritonrv.compiler.contraction.microkernels.microkernel import Call
from tritonrv.compiler.contraction.operands import InPlace, Layout, Operand, Packed, Steps
from tritonrv.compiler.contraction.product import COLUMNS, ROWS, Product, Sum, Term
from tritonrv.compiler.contraction.reindexing import Reindexer
from tritonrv.compiler.contraction.survey import Survey
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.rewrite import clone
from tritonrv.compiler.ir.types import Shape, Type
from tritonrv.compiler.numerics.number import Num
from tritonrv.compiler.product_plan import ProductPlan
from tritonrv.compiler.transforms.scratch import new_buffer, strided_pointers
from tritonrv.machine.cost_model import AccessPattern

Interval = tuple[Num, Num]  # from the first position up to, but not including, the second
Rectangle = tuple[Interval, Interval]  # along `ROWS` and `COLUMNS`

ROWS_UPDATED_AT_ONCE = 16  # An update in place copies the old values to scratch first, so it takes only a few rows.


class Blocking:
    """Unless it `is_fallback`, no row or column may be negative, and no two elements may have the same address."""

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
            self.phases[axis] = Computed(phase.value, 0, period - 1).expr if period > 1 else ZERO
            start, stop = ((end - phase + (period - 1)) >> (period.bit_length() - 1) for end in interval)
            body((start, stop))

        self.b.for_each(self.b.number(0), self.b.number(period), one_phase)

    def _write_block(self, rows: Span, columns: Span) -> None:
        b = self.b
        for each in self.product.sums:
            self.buffers[each] = new_buffer(b, rows.limit * columns.limit * each.result.dtype.size)
            for term in each.terms:
                b.loc = term.loc
                self._add_term(each, term, rows, columns)
        if self.plan.fuses_epilogue:
            return

        def write_epilogue(some_rows: Span) -> None:
            self._write_roots(some_rows, columns, self._finished_sums(rows, columns, some_rows, columns), b.true())

        if self.product.in_place and not self.is_fallback:
            b.for_blocks(rows.start, rows.start + rows.size, min(ROWS_UPDATED_AT_ONCE, rows.limit), write_epilogue)
        else:
            write_epilogue(rows)

    def _add_term(self, total: Sum, term: Term, rows: Span, columns: Span) -> None:
        b, plan, microkernel = self.b, self.plan, self.microkernel
        depth = find_depth(b, self.product, term)
        block_steps = max(plan.depth_block // term.period, 2)

        def one_block(first: Num) -> None:
            steps = b.span(first, (depth.steps - first).min(block_steps), block_steps)
            elements = steps
            if term.period > 1:
                elements = b.span(first * term.period, steps.size * term.period, block_steps * term.period)
            block = Steps(steps, elements, term.period)
            left_layout = microkernel.left_layout(term.period) if plan.packs_left else None
            left = self._operand(term, depth, self.row_axis, rows, block, left_layout)
            is_first = first.eq(0) if term is total.terms[0] else None
            is_last = first + block_steps >= depth.steps if term is total.terms[-1] and plan.fuses_epilogue else None

            def one_panel(panel: Span) -> None:
                right = self._operand(term, depth, self.column_axis, panel, block, "panel" if plan.packs_right else None)

                def run_microkernel(width: Span, count: int) -> None:
                    b.loc = term.loc
                    start = self._sums_so_far(total, rows, columns, width, is_first)
                    sums = microkernel.write(b, Call(left, right, rows, width, block, start, plan.heights, count))
                    self._keep(total, sums, rows, columns, width, is_last)

                if not plan.narrow_panel:
                    run_microkernel(panel, plan.count)
                    return
                narrow_width, narrow_count = plan.narrow_panel
                b.when(
                    panel.size <= narrow_width,
                    lambda: run_microkernel(b.span(panel.start, panel.size, narrow_width), narrow_count),
                    lambda: run_microkernel(panel, plan.count),
                )

            if plan.panel >= plan.column_block:
                one_panel(columns)
            else:
                b.for_blocks(columns.start, columns.start + columns.size, plan.panel, one_panel)

        b.for_each(b.number(0), depth.steps.max(1), one_block, block_steps)  # even with no steps, the sums must start

    def _operand(self, term: Term, depth: Depth, axis: int, own: Span, block: Steps, layout: Layout | None) -> Operand:
        """The factor along one axis of the product. It is packed if it is given a layout."""
        b, factor = self.b, self.survey.factors[axis]

        def source(own: Span, along_k: Expr) -> Value:
            positions = {axis: self._positions(axis, own, along=0)}
            value = Reindexer(b, self.product, positions, term, along_k, depth.known).value(term.factors[axis])
            b.loc = term.loc
            return b.as_factor(value, term.dtype)

        in_place = InPlace(b, source, term.period, needs_phases=term.period > 1 and not factor.is_plain)
        if not layout:
            return in_place
        packed = Packed(in_place, term.dtype, own, block, layout)
        is_read_along_own_axis = all(read.along_own_axis is not AccessPattern.STRIDED for read in factor.reads)
        packed.fill(shares_words=layout != "panel" or is_read_along_own_axis)
        return packed

    def _positions(self, axis: int, span: Span, along: int) -> Expr:
        lowest = -(1 << 60) if self.is_fallback else 0
        return self.b.coordinate(span, along, lowest) * self.product.axes[axis].period + self.phases[axis]

    def _reindexer(self, rows: Span, columns: Span, sums: Mapping[Value, Value]) -> Reindexer:
        positions = {
            self.row_axis: self._positions(self.row_axis, rows, along=0),
            self.column_axis: self._positions(self.column_axis, columns, along=1),
        }
        return Reindexer(self.b, self.product, positions, sums=sums)

    def _in_buffer(self, total: Sum, block_rows: Span, block_columns: Span, rows: Span, columns: Span) -> Value:
        """Pointers to some of the current block's sums."""
        size = total.result.dtype.size
        first = (rows.start - block_rows.start) * block_columns.limit + (columns.start - block_columns.start)
        start = self.b.apply("addptr", self.buffers[total], first.value, size=size)
        return strided_pointers(self.b, start, (rows.length, columns.length), (block_columns.limit * size, size))

    def _finished_sums(self, block_rows: Span, block_columns: Span, rows: Span, columns: Span) -> dict[Value, Value]:
        return {
            each.result: self.b.load(self._in_buffer(each, block_rows, block_columns, rows, columns), each.result.dtype)
            for each in self.buffers
        }

    def _sums_so_far(self, total: Sum, rows: Span, columns: Span, panel: Span, is_first: Num | None) -> Value:
        """The sum's start in its first block along K, and afterwards what the last block has left in scratch."""
        b, dtype, shape = self.b, total.result.dtype, (rows.length, panel.length)

        def start() -> list[Value]:
            reindexer = self._reindexer(rows, panel, self._finished_sums(rows, columns, rows, panel))
            return [b.broadcast(reindexer.value(total.start) if total.start else b.const(0, dtype), shape)]

        def kept() -> list[Value]:
            return [b.load(self._in_buffer(total, rows, columns, rows, panel), dtype)]

        (sums,) = kept() if is_first is None else b.branch(is_first.value, start, kept)
        if choice := sums.defined_by(ops.If):
            choice.lazy = True
        return sums

    def _keep(self, total: Sum, sums: Value, rows: Span, columns: Span, panel: Span, is_last: Num | None) -> None:
        b = self.b
        if is_last is not None:
            self._write_roots(rows, panel, {total.result: sums}, is_last.value)
        needs_keeping = b.true() if is_last is None else b.negate(is_last.value)
        if needs_keeping.constant != 0:
            b.store(self._in_buffer(total, rows, columns, rows, panel), sums, needs_keeping)

    def _write_roots(self, rows: Span, columns: Span, sums: Mapping[Value, Value], condition: Value) -> None:
        """Every value is computed before the first is stored, since one may need the old value of another."""
        b, index, shape = self.b, self.product.index, (rows.length, columns.length)
        reindexer = self._reindexer(rows, columns, sums)
        all_operands = []
        for root in self.product.roots:
            at = Element(root.pointer, index)
            pointer, value = reindexer.pointer(root, at), reindexer.value(element_of(root.value, index))
            mask = b.apply("and", reindexer.mask(root, at), condition)
            all_operands.append([b.broadcast(each, shape) for each in (pointer, value)] + [_fitted(b, mask, shape)])
        for root, operands in zip(self.product.roots, all_operands, strict=True):
            b.loc = root.loc
            types = [Type(result.dtype, shape) for result in root.results]
            b.emit(root.name, operands, types, [clone(region, root.loc) for region in root.regions], **root.attrs)


def _fitted(b: ProductBuilder, mask: Value, shape: Shape) -> Value:
    return b.broadcast(mask, shape) if mask.shape else mask
