"""Turns conditions into loop bounds.

A loop is written twice. The main part covers the interval where all the conditions hold, and has no masks.
The rest covers what is left, knowing that they don't all hold: there, a masked load is just its `other`.
"""

from collections.abc import Callable, Iterable, Sequence

from tritonrv.compiler.analysis.expressions import Index, Var
from tritonrv.compiler.analysis.indexing import Condition, Indexer
from tritonrv.compiler.analysis.tile_graph import Use
from tritonrv.compiler.codegen.scope import Scope
from tritonrv.compiler.ir.nodes import Op, Value
from tritonrv.compiler.ir.types import MAX_SYMBOLIC_LENGTH

Span = tuple[Value, Value]
Piece = Callable[[Scope, Span, list[Value]], list[Value]]


def conditions_under(indexer: Indexer, uses: Iterable[Use], stores: Iterable[tuple[Op, Index]] = ()) -> list[Condition]:
    """The conditions that it would pay to know: those of masks, and the bounds that selects test."""
    found: dict[Condition, None] = {}
    for op, index in [*stores, *indexer.made_by(uses, "load", "select")]:
        for condition in indexer.guards(op, index):
            if op.name != "select" or any(condition.expr.coefficient(var) for var in condition.expr.variables):
                found[condition] = None
    return list(found)


def whole(scope: Scope, var: Var) -> Span:
    b = scope.b
    if var.symbol:  # a coalesced axis, perhaps flattened with the axes after it
        return b.i64(0), b.op("mul", scope.context.extents[var.symbol], b.i64(var.extent // MAX_SYMBOLIC_LENGTH))
    return b.i64(0), b.i64(var.extent)


def narrow(scope: Scope, var: Var, conditions: Sequence[Condition], span: Span) -> Span:
    """The part of a span where all the conditions hold, which may end before it starts. Each needs a slope."""
    b, (start, stop) = scope.b, span
    for condition in conditions:
        slope = condition.expr.coefficient(var)
        assert slope is not None
        rest = condition.expr - var.expr * slope
        if slope > 0:
            start = b.op("smax", start, divided_up(scope, scope.number(rest * -1), slope))
        elif slope < 0:
            stop = b.op("smin", stop, divided_up(scope, scope.number(rest + 1), -slope))
    level = [condition for condition in conditions if not condition.expr.coefficient(var)]
    return start, b.op("select", scope.holds(level), stop, b.i64(0))


def divided_up(scope: Scope, number: Value, divisor: int) -> Value:
    """The quotient rounded up where that is positive, and otherwise anything that is not."""
    b = scope.b
    if divisor == 1:
        return number
    return b.op("udiv", b.op("add", b.op("smax", number, b.i64(0)), b.i64(divisor - 1)), b.i64(divisor))


def covers(scope: Scope, inner: Span, outer: Span) -> Value:
    """Whether an interval from `narrow` is all of the span that it was taken from."""
    b = scope.b
    if inner[0] is outer[0]:
        return b.compare("sge", inner[1], outer[1])
    return b.compare("sge", b.op("sub", inner[1], inner[0]), b.op("sub", outer[1], outer[0]))


def inside(scope: Scope, inner: Span, outer: Span) -> Span:
    """An interval from `narrow`, moved within `outer` if it is empty."""
    b = scope.b
    start = inner[0] if inner[0] is outer[0] else b.op("smin", inner[0], outer[1])
    return start, b.op("smax", inner[1], start)


def around(scope: Scope, inner: Span, outer: Span, carried: list[Value], piece: Piece) -> list[Value]:
    """Run `piece` on what `outer` has before and after `inner`, with one copy of its code."""
    b, (start, stop) = scope.b, inside(scope, inner, outer)
    if start is outer[0]:
        return piece(scope, (stop, outer[1]), carried)

    def side(after: Value, carried: list[Value]) -> list[Value]:
        is_after = b.compare("ne", after, b.i64(0))
        span = b.op("select", is_after, stop, outer[0]), b.op("select", is_after, outer[1], start)
        return piece(scope.fork(), span, carried)

    return b.loop(b.i64(0), b.i64(2), b.i64(1), carried, side)


def split(
    scope: Scope, var: Var, conditions: Sequence[Condition], carried: list[Value], main: Piece, rest: Piece
) -> list[Value]:
    """Cover all of `var`, in any order: `main` where the conditions hold, and `rest` elsewhere."""
    everything = whole(scope, var)
    span = narrow(scope, var, conditions, everything)
    carried = main(scope.assuming(conditions), span, carried)
    return scope.b.branch(
        scope.b.negate(covers(scope, span, everything)),
        lambda: around(scope.assuming(conditions, hold=False), span, everything, carried, rest),
        lambda: carried,
        rare=True,
    )


def usable(scope: Scope, var: Var, conditions: Iterable[Condition]) -> list[Condition]:
    """The open conditions that can bound `var` here, alike for every lane and row of the current step."""
    if "bounds" in scope.context.options.disabled:
        return []
    available = (scope.bound.keys() - {scope.jam, scope.steps.lane if scope.steps else None}) | {var}
    return [
        condition
        for condition in conditions
        if condition not in scope.true
        and condition.expr.variables <= available
        and condition.expr.coefficient(var) is not None
    ]
