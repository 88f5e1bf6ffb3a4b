"""Turns conditions into loop bounds, which is known as index-set splitting.

A loop is written twice. Its *main part* covers the interval where all the conditions hold, and needs no masks. Its
*remainder* covers what is left, knowing that they don't all hold there. So a masked load there is just its `other`.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tritonrv.compiler.analysis.expressions import Var
from tritonrv.compiler.analysis.indexing import Condition
from tritonrv.compiler.codegen.builder import LoopBuilder
from tritonrv.compiler.codegen.indices import all_hold, index_value
from tritonrv.compiler.codegen.scope import Scope
from tritonrv.compiler.ir.nodes import Value


class Interval(NamedTuple):
    """From `start` up to `stop` - 1. One that is empty may end before it starts."""

    start: Value
    stop: Value


# Writes a loop over an interval. It takes the carried values' inits, and returns their final values.
LoopWriter = Callable[[Scope, Interval, list[Value]], list[Value]]


def whole(scope: Scope, var: Var) -> Interval:
    """All of a variable's values, or those in the current cache block if it is cut into blocks."""
    b = scope.b
    if var in scope.position.blocks:
        return Interval(*scope.position.blocks[var])
    if var.symbol:
        static_factor = var.extent // var.symbol.limit  # the lengths of the axes that are flattened into this one
        return Interval(b.i64(0), b.apply("mul", scope.context.extents[var.symbol], b.i64(static_factor)))
    return Interval(b.i64(0), b.i64(var.extent))


def can_bound(scope: Scope, var: Var, conditions: Iterable[Condition]) -> list[Condition]:
    """The undecided conditions that can bound a loop over `var` here, alike for every lane and row of the iteration."""
    if not scope.masks_as_bounds:
        return []
    position = scope.position
    available = (position.counters.keys() - {position.row_variable, position.lane}) | {var}
    undecided = [condition for condition in conditions if condition not in scope.facts.true]
    return [each for each in undecided if each.expr.variables <= available and each.expr.is_affine_in([var])]


def narrow(scope: Scope, var: Var, conditions: Sequence[Condition], within: Interval | None = None) -> Interval:
    """The part of an interval, by default all of `var`, where the conditions hold. Each must be affine in `var`."""
    b = scope.b
    start, stop = within or whole(scope, var)
    invariant = []
    for condition in conditions:
        coefficient = condition.expr.coefficient(var)
        assert coefficient is not None
        rest = condition.expr - var.expr * coefficient  # the condition is: coefficient * var + rest >= 0
        if coefficient > 0:
            start = b.apply("smax", start, divided_up(b, index_value(scope, -rest), coefficient))
        elif coefficient < 0:
            stop = b.apply("smin", stop, divided_up(b, index_value(scope, rest + 1), -coefficient))
        else:
            invariant.append(condition)
    return Interval(start, b.apply("select", all_hold(scope, invariant), stop, b.i64(0)))


def divided_up(b: LoopBuilder, number: Value, divisor: int) -> Value:
    """The quotient rounded up, where that is positive. Elsewhere it is some number that is not positive."""
    if divisor == 1:
        return number
    return b.apply("udiv", b.apply("add", b.apply("smax", number, b.i64(0)), b.i64(divisor - 1)), b.i64(divisor))


def covers(b: LoopBuilder, inner: Interval, outer: Interval) -> Value:
    """Whether an interval from `narrow` is all of the one that it was taken from."""
    if inner.start is outer.start:
        return b.compare("sge", inner.stop, outer.stop)
    return b.compare("sge", b.apply("sub", inner.stop, inner.start), b.apply("sub", outer.stop, outer.start))


def clamped(b: LoopBuilder, inner: Interval, outer: Interval) -> Interval:
    """An interval from `narrow`, such that even an empty one lies within `outer` and does not end before it starts."""
    start = inner.start if inner.start is outer.start else b.apply("smin", inner.start, outer.stop)
    return Interval(start, b.apply("smax", inner.stop, start))


def write_remainder(
    scope: Scope, main: Interval, outer: Interval, carried: list[Value], write: LoopWriter
) -> list[Value]:
    """Covers what `outer` has before and after `main`, with a single copy of the loop's code."""
    b = scope.b
    main = clamped(b, main, outer)
    if main.start is outer.start:
        return write(scope, Interval(main.stop, outer.stop), carried)

    def one_side(side: Value, carried: list[Value]) -> list[Value]:
        is_after = b.compare("ne", side, b.i64(0))
        start = b.apply("select", is_after, main.stop, outer.start)
        stop = b.apply("select", is_after, outer.stop, main.start)
        return write(scope.fork(), Interval(start, stop), carried)

    return b.loop(b.i64(0), b.i64(2), b.i64(1), carried, one_side)


def split(
    scope: Scope,
    var: Var,
    conditions: Sequence[Condition],
    carried: list[Value],
    main_part: LoopWriter,
    remainder: LoopWriter,
) -> list[Value]:
    """Covers all of `var`, though not in order: first where the conditions hold, and then the rest."""
    b, everything = scope.b, whole(scope, var)
    main = narrow(scope, var, conditions, everything)
    carried = main_part(scope.assuming(conditions), main, carried)
    return b.branch(
        b.negate(covers(b, main, everything)),
        lambda: write_remainder(scope.assuming_not_all(conditions), main, everything, carried, remainder),
        lambda: carried,
        rare=True,
    )
