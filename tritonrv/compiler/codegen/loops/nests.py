"""Writes the loops of one nest, in the order that its schedule gives.

Conditions of the masks become loop bounds, in two ways. A *common* one is in the mask of every root, so the nest
does nothing where it fails, and it simply shortens a loop. Any other condition is only *assumed* by the main part of
the nest. What that leaves over is covered afterwards by a second copy of the loops, which seldom runs:

    store(out, load(x, i < n), i < m)    ->    for i < min(m, n): store(load)
                                               if n < m: for n <= i < m: store(other)
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from tritonrv.compiler.analysis.expressions import Var
from tritonrv.compiler.analysis.indexing import Condition
from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.codegen import bounds
from tritonrv.compiler.codegen.indices import all_hold
from tritonrv.compiler.codegen.loops.reductions import write_combining_loop
from tritonrv.compiler.codegen.loops.scheduled_nest import ScheduledNest
from tritonrv.compiler.codegen.loops.strips import write_strips
from tritonrv.compiler.codegen.position import ALL_LANES, Part
from tritonrv.compiler.codegen.scope import Context, Scope
from tritonrv.compiler.codegen.values import memory
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.records import Remark
from tritonrv.compiler.ir.types import I1

_Body = Callable[[Scope], None]
_SINGLE_ROWS = (1,)


def write_nest(context: Context, op: ops.Nest) -> None:
    nest, remarks = ScheduledNest(context, op), context.remarks
    if context.indexer.is_in_fallback(op):
        context.remarks = {}  # its slow forms are expected, and say nothing of the code that usually runs
    if nest.schedule.why_scalar:
        context.remarks[Remark(op.loc, "scalar", nest.schedule.why_scalar)] = None
    _NestWriter(nest).write(Scope(context, nest.schedule.masks_as_bounds))
    context.remarks = remarks


class _NestWriter:
    def __init__(self, nest: ScheduledNest) -> None:
        self.nest, self.register_tile = nest, nest.schedule.register_tile
        self.combines_across_lanes = nest.lane is not None and nest.lane is nest.combined
        self.is_microkernel = any(dot.tile for dot, _ in nest.indexer.lazy_ops(nest.inputs, ops.AnyDot))

    def write(self, scope: Scope) -> None:
        b, lane, length = scope.b, self.nest.lane, self.nest.schedule.cache_block
        if not (lane and length):
            self._write_block(scope)
            return
        everything = bounds.whole(scope, lane)

        def one_block(start: Value, carried: list[Value]) -> list[Value]:
            stop = b.apply("smin", b.apply("add", start, b.i64(length)), everything.stop)
            self._write_block(scope.fork(replace(scope.position, blocks={lane: (start, stop)})))
            return carried

        b.loop(*everything, b.i64(length), [], one_block)

    def _write_block(self, scope: Scope) -> None:
        """Writes all the loops for one cache block, which is the whole nest if it has no blocks."""
        heights = self.register_tile.heights if self.register_tile else _SINGLE_ROWS
        if self.combines_across_lanes:  # each row's own loop deals with the masks
            self._write_loops(scope, self.nest.loops, self.nest.demand, heights, self._run_roots)
            return
        common, assumed = self._find_bounds(scope)
        self._write_loops(scope, self.nest.loops, common + assumed, heights, self._run_roots)
        if assumed:
            has_remainder = scope.b.negate(self._main_part_is_all(scope, common, assumed))
            scope.b.branch(has_remainder, lambda: self._write_remainder(scope.fork(), common, assumed), rare=True)

    def _find_bounds(self, scope: Scope) -> tuple[list[Condition], list[Condition]]:
        """The common conditions, and those that the main part assumes."""
        nest = self.nest
        if not nest.loops or not scope.masks_as_bounds:
            return [], []
        roots = [(root, nest.index) for root in nest.roots]
        usable = [each for each in scope.indexer.guards_under(nest.inputs, roots) if self._can_bound(each)]
        in_every_mask = nest.common_guards()
        common = list(dict.fromkeys([each for each in usable if each in in_every_mask] + nest.demand))
        if isinstance(nest.roots[0], ops.Atomic):
            return common, []  # a remainder runs after the main part, but atomics must keep their order
        switches = {condition for root in nest.roots for condition in self._switches(root)}
        return common, [each for each in usable if each not in common and each not in switches]

    def _switches(self, root: ops.Root) -> list[Condition]:
        """The conditions that turn one store of a microkernel on or off as a whole. A branch tests them."""
        if not self.is_microkernel:
            return []
        guards = self.nest.indexer.guards(root, self.nest.index)
        return [guard for guard in guards if not guard.expr.variables and guard not in self.nest.common_guards()]

    def _loop_bounded_by(self, condition: Condition) -> Var:
        """The innermost loop that the condition depends on, or the outermost if it depends on none."""
        loops = self.nest.loops
        return next((var for var in reversed(loops) if var in condition.expr.variables), loops[0])

    def _bounds_of(self, var: Var, conditions: Sequence[Condition]) -> list[Condition]:
        return [condition for condition in conditions if self._loop_bounded_by(condition) is var]

    def _can_bound(self, condition: Condition) -> bool:
        variables, loop, rows = condition.expr.variables, self._loop_bounded_by(condition), self.nest.row_variable
        differs_between_rows = rows in variables and loop is not rows  # the rows of a register tile share inner loops
        return variables <= set(self.nest.loops) and not differs_between_rows and condition.expr.is_affine_in([loop])

    def _main_part_is_all(self, scope: Scope, common: list[Condition], assumed: list[Condition]) -> Value:
        b = scope.b
        if any(len(condition.expr.variables) > 1 for condition in common + assumed):
            return b.const(0, I1)  # it depends on the row, so the remainder's own loops must find out
        result = b.true()
        for var in self.nest.loops:
            allowed = bounds.narrow(scope, var, self._bounds_of(var, common))
            main = bounds.narrow(scope, var, self._bounds_of(var, assumed), allowed)
            result = b.apply("and", result, bounds.covers(b, main, allowed))
        return result

    def _write_remainder(self, scope: Scope, common: list[Condition], assumed: list[Condition]) -> list[Value]:
        """Visits every row that the common conditions allow, and covers there what the main part has left out."""
        *outer_loops, innermost = self.nest.loops
        inner_common = self._bounds_of(innermost, common)

        def write_part(where: Scope, interval: bounds.Interval, carried: list[Value]) -> list[Value]:
            self._write_loop(where, innermost, interval, _SINGLE_ROWS, self._run_roots)
            return carried

        def rest_of_row(row: Scope) -> None:
            allowed = bounds.narrow(row, innermost, inner_common)
            main = bounds.narrow(row, innermost, assumed, allowed)
            row.load_invariants(self.nest.inputs)
            bounds.write_remainder(row.assuming(inner_common).assuming_not_all(assumed), main, allowed, [], write_part)

        self._write_loops(scope, outer_loops, common, _SINGLE_ROWS, rest_of_row)
        return []

    def _write_loops(
        self, scope: Scope, loops: Sequence[Var], conditions: list[Condition], heights: Sequence[int], body: _Body
    ) -> None:
        """Runs `body` at each point of `loops` where the conditions on those loops hold."""
        if not loops:
            body(scope)
            return
        var, *inner_loops = loops
        own_bounds = self._bounds_of(var, conditions)
        interval = bounds.narrow(scope, var, own_bounds)
        if var is self.nest.loops[-1] and not self.combines_across_lanes:
            scope.load_invariants(self.nest.inputs)  # before the bounds are assumed, since the loop may be empty
        inside = partial(self._write_loops, loops=inner_loops, conditions=conditions, heights=heights, body=body)
        self._write_loop(scope.assuming(own_bounds), var, interval, heights, inside)

    def _write_loop(
        self, scope: Scope, var: Var, interval: bounds.Interval, heights: Sequence[int], body: _Body
    ) -> None:
        nest, b = self.nest, scope.b
        b.loc = nest.op.loc

        def one_strip(inner: Scope, carried: list[Value]) -> list[Value]:
            body(inner)
            return carried

        def one_block_of_rows(height: int, first: Value, carried: list[Value]) -> list[Value]:
            inner = scope.at(var, first)
            if var is nest.row_variable:
                inner.position = replace(inner.position, row_variable=var, rows=height)
            body(inner)
            return carried

        if var is nest.lane:
            count = self.register_tile.count if self.register_tile and not scope.facts.is_in_remainder else None
            write_strips(scope, nest, nest.new_lanes(count), interval, [], one_strip)
            return
        start = interval.start
        for height in heights if var is nest.row_variable else _SINGLE_ROWS:
            stop = interval.stop if height == 1 else b.end_of_whole_steps(start, interval.stop, height)
            b.loop(start, stop, b.i64(height), [], partial(one_block_of_rows, height))
            start = stop

    def _run_roots(self, scope: Scope) -> None:
        """Writes the innermost body, which runs every root in each row of the register tile."""
        nest = self.nest
        if nest.combined:
            write_combining_loop(scope, nest)
            return
        if self.is_microkernel:
            self._compute_sums(scope)
        for root in nest.roots:
            if switches := self._switches(root):
                scope.b.branch(all_hold(scope, switches), partial(self._run_root, scope.assuming(switches), root))
            else:
                self._run_root(scope, root)

    def _compute_sums(self, scope: Scope) -> None:
        """Runs a microkernel's loop along K ahead of the branches round its stores, which all need the result."""
        indexer = scope.indexer
        for op, index in indexer.lazy_ops(self.nest.inputs, ops.AnyDot, ops.For):
            if not indexer.iterations_around(op.result):
                scope.value(Element(op.result, index), Part(is_scalar=self.nest.lane is None))

    def _run_root(self, scope: Scope, root: ops.Root) -> list[Value]:
        nest = self.nest
        if isinstance(root, ops.Store) and self.register_tile and self.register_tile.segments:
            memory.store(scope, root, nest.index, ALL_LANES, fields=scope.position.rows)
            return []
        for part in scope.position.parts(nest.index, is_scalar=nest.lane is None):
            if isinstance(root, ops.Store):
                memory.store(scope, root, nest.index, part)
            elif isinstance(root, ops.Atomic):
                scope.define(Element(root.result, nest.index), part, memory.atomic(scope, root, nest.index, part))
        return []
