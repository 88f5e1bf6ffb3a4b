"""Writes the loops of one nest."""

from collections.abc import Callable, Sequence

from tritonrv.compiler.analysis.expressions import Var
from tritonrv.compiler.analysis.indexing import Condition
from tritonrv.compiler.codegen import bounds, memory
from tritonrv.compiler.codegen.reductions import reduce_across_lanes, reduce_in_lanes
from tritonrv.compiler.codegen.scans import scan_across_lanes
from tritonrv.compiler.codegen.scope import Place, Scope
from tritonrv.compiler.ir.nodes import Op, Value
from tritonrv.compiler.ir.ops import ATOMICS
from tritonrv.compiler.ir.records import Remark
from tritonrv.compiler.ir.types import I1, Lanes
from tritonrv.compiler.schedule.loops import Plan, plan_nest

Action = Callable[[Scope], None]


def lower_nest(scope: Scope, nest: Op) -> None:
    context = scope.context
    plan = plan_nest(context, nest)
    remarks = context.remarks
    if nest in context.indexer.fallback:
        context.remarks = {}  # its slow forms are expected, and say nothing of the code that usually runs
    if plan.scalar_reason:
        context.remarks[Remark(nest.loc, "scalar", plan.scalar_reason)] = None
    _NestWriter(nest, plan).write(scope.fork())
    context.remarks = remarks


class _NestWriter:
    def __init__(self, nest: Op, plan: Plan) -> None:
        self.nest, self.plan = nest, plan

    def write(self, scope: Scope) -> None:
        plan, b = self.plan, scope.b
        if plan.steps and plan.steps.lane is plan.along:
            across = scan_across_lanes if plan.roots[0].name == "scan" else reduce_across_lanes
            self._sweep(scope, plan.loops[:-1], plan.needed, [1], lambda row: across(row, self.nest, plan))
            return
        guards, assumed = self._conditions(scope)
        self._sweep(scope, plan.loops, guards + assumed, plan.blocks, self._step)
        if not assumed:
            return
        *outer, last = plan.loops
        inner = [condition for condition in guards if self._level(condition) is last]

        def piece(where: Scope, span: bounds.Span, _: list[Value]) -> list[Value]:
            self._loop(where, last, span, [1], self._step)
            return []

        def rest_of_row(row: Scope) -> None:
            span = bounds.narrow(row, last, inner, bounds.whole(row, last))
            main = bounds.narrow(row, last, assumed, span)
            row.load_invariants(plan.uses)
            bounds.around(row.assuming(inner).assuming(assumed, hold=False), main, span, [], piece)

        def rest() -> list[Value]:
            self._sweep(scope.fork(), outer, [each for each in guards if each not in inner], [1], rest_of_row)
            return []

        b.branch(b.negate(self._main_is_all(scope, guards, assumed)), rest, rare=True)

    def _conditions(self, scope: Scope) -> tuple[list[Condition], list[Condition]]:
        """Conditions that become bounds: those outside which the nest does nothing, and those that it only assumes."""
        plan, indexer = self.plan, scope.indexer
        if not plan.loops or "bounds" in scope.context.options.disabled:
            return [], []
        masked = [(root, plan.index) for root in plan.roots if root.name in ("store", "atomic_rmw")]
        candidates = list(filter(self._can_bound, bounds.conditions_under(indexer, plan.uses, masked)))
        guards = [each for each in candidates if all(each in indexer.guards(root, plan.index) for root in plan.roots)]
        guards = list(dict.fromkeys(guards + plan.needed))
        # The rest runs after the main part, and atomics must keep their order.
        return guards, [] if plan.roots[0].name in ATOMICS else [each for each in candidates if each not in guards]

    def _level(self, condition: Condition) -> Var:
        """The loop that the condition bounds: the innermost one that it depends on."""
        loops = self.plan.loops
        return next((var for var in reversed(loops) if var in condition.expr.variables), loops[0])

    def _can_bound(self, condition: Condition) -> bool:
        variables, level = condition.expr.variables, self._level(condition)
        if not variables <= set(self.plan.loops) or (self.plan.jam in variables and level is not self.plan.jam):
            return False
        return condition.expr.coefficient(level) is not None

    def _main_is_all(self, scope: Scope, guards: list[Condition], assumed: list[Condition]) -> Value:
        b = scope.b
        if any(len(condition.expr.variables) > 1 for condition in guards + assumed):
            return b.const(0, I1)
        result = b.const(1, I1)
        for var in self.plan.loops:
            span = bounds.narrow(scope, var, [c for c in guards if self._level(c) is var], bounds.whole(scope, var))
            main = bounds.narrow(scope, var, [c for c in assumed if self._level(c) is var], span)
            result = b.op("and", result, bounds.covers(scope, main, span))
        return result

    def _sweep(
        self, scope: Scope, loops: Sequence[Var], conditions: list[Condition], blocks: list[int], action: Action
    ) -> None:
        """Run `action` at each point of `loops` where all the conditions hold."""
        if not loops:
            action(scope)
            return
        var = loops[0]
        here = [condition for condition in conditions if self._level(condition) is var]
        span = bounds.narrow(scope, var, here, bounds.whole(scope, var))
        if var is self.plan.loops[-1]:
            scope.load_invariants(self.plan.uses)  # before anything is assumed, since the loop may be empty
        self._loop(
            scope.assuming(here),
            var,
            span,
            blocks,
            lambda inner: self._sweep(inner, loops[1:], conditions, blocks, action),
        )

    def _loop(self, scope: Scope, var: Var, span: bounds.Span, blocks: list[int], action: Action) -> None:
        plan, b = self.plan, scope.b
        b.loc = self.nest.loc
        if plan.steps and var is plan.steps.lane:
            lanes = (
                Lanes(plan.useful, plan.limit)
                if scope.not_all or not plan.count
                else Lanes(plan.useful, plan.count, plan.count)
            )

            def each(strip: Scope, _: list[Value]) -> list[Value]:
                action(strip)
                return []

            scope.strips(plan.steps, lanes, span, [], each)
            return
        start, stop = span
        for rows in blocks if var is plan.jam else [1]:

            def body(at: Value, _: list[Value], rows: int = rows) -> list[Value]:
                inner = scope.fork(var, at)
                if var is plan.jam:
                    inner.jam, inner.rows = var, rows
                action(inner)
                return []

            count = b.op("smax", b.op("sub", stop, start), b.i64(0))
            end = stop if rows == 1 else b.op("add", start, b.op("sub", count, b.op("urem", count, b.i64(rows))))
            b.loop(start, end, b.i64(rows), [], body)
            start = end

    def _step(self, scope: Scope) -> None:
        """One pass of the innermost loop: every root, in each unrolled row."""
        plan, scalar = self.plan, scope.steps is None
        if plan.along:
            reduce_in_lanes(scope, self.nest, plan)
        elif plan.segments:
            memory.store(scope, plan.roots[0], plan.index, Place(), fields=scope.rows)
        else:
            for root in plan.roots:
                for place in scope.places(plan.index, scalar):
                    if root.name == "store":
                        memory.store(scope, root, plan.index, place)
                    else:
                        scope.define((root.result, plan.index), place, memory.atomic(scope, root, plan.index, place))
