"""Strip-mining: writes the loop over a nest's vector axis, which takes as many elements at a time as a vector holds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from tritonrv.compiler.analysis.expressions import Expr
from tritonrv.compiler.analysis.strides import Run
from tritonrv.compiler.codegen.bounds import Interval
from tritonrv.compiler.codegen.indices import index_value
from tritonrv.compiler.codegen.loops.scheduled_nest import ScheduledNest
from tritonrv.compiler.codegen.scope import Scope
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import I64, Lanes

# An i32 below this can count up through any strip without wrapping, since no vector has more than 2**16 lanes.
LARGEST_SAFE_DIVIDEND = (1 << 31) - (1 << 16)

StripBody = Callable[[Scope, list[Value]], Sequence[Value]]  # from the carried values to their next ones


def in_strip(scope: Scope, nest: ScheduledNest, start: Value, tested_strides: Mapping[Expr, int]) -> Scope:
    """A fork for the strip that begins at `start`."""
    assert nest.lane
    inner = scope.at(nest.lane, start)
    inner.position = replace(inner.position, strides=nest.lane_strides, tested_strides=tested_strides)
    return inner


def write_strips(
    scope: Scope, nest: ScheduledNest, lanes: Lanes, interval: Interval, inits: Sequence[Value], body: StripBody
) -> list[Value]:
    """Runs `body` on each strip of the interval. No strip crosses the end of a run."""
    assert nest.lane_strides
    b, runs = scope.b, list(nest.lane_strides.runs.values())
    if nest.schedule.cache_block:
        # The strips count from the start of the block, so that its part of each address leaves the rows' loop.
        scope = scope.fork(replace(scope.position, strip_origin=interval.start))
        interval = Interval(b.i64(0), b.apply("sub", interval.stop, interval.start))

    def strip(tested_strides: Mapping[Expr, int], start: Value, carried: list[Value]) -> list[Value]:
        inner = in_strip(scope, nest, start, tested_strides)
        wanted = b.apply("sub", interval.stop, start)
        for run in runs:
            wanted = b.apply("umin", wanted, _lanes_left_in(inner, run))
        vl = b.scalar("setvl", [wanted], I64, lanes=lanes)
        with b.over(lanes, vl):
            return [vl, *body(inner, carried)]

    def loop(tested_strides: Mapping[Expr, int]) -> list[Value]:
        return b.strips(lanes, *interval, inits, partial(strip, tested_strides), runs=bool(runs))

    # Stride versioning: a second copy of the loop, for when every unknown stride turns out to be one element.
    open_loops = scope.position.counters.keys()
    testable = {stride: size for stride, size in nest.versioned_strides.items() if stride.variables <= open_loops}
    if not testable or scope.facts.is_in_remainder:
        return loop({})
    all_contiguous = b.true()
    for stride, size in testable.items():
        all_contiguous = b.apply("and", all_contiguous, b.compare("eq", index_value(scope, stride), b.i64(size)))
    return b.branch(all_contiguous, lambda: loop(testable), lambda: loop({}))


def _lanes_left_in(scope: Scope, run: Run) -> Value:
    """The lanes until the dividend's next multiple of the divisor, or just one if a sign or a wrap could upset that."""
    b = scope.b
    dividend = index_value(scope, run.dividend) if isinstance(run.dividend, Expr) else scope.value(run.dividend)
    divisor = b.const(run.divisor, dividend.dtype) if isinstance(run.divisor, int) else scope.value(run.divisor)
    lanes_left = b.resize(b.apply("sub", divisor, b.apply("urem", dividend, divisor)), I64)
    if isinstance(run.dividend, Expr):  # a position in a reshaped tile, which is never negative and can't wrap
        return lanes_left
    dividend_is_safe = b.compare("ult", dividend, b.const(LARGEST_SAFE_DIVIDEND, dividend.dtype))
    divisor_is_positive = b.compare("sgt", divisor, b.const(0, divisor.dtype))
    return b.apply("select", b.apply("and", dividend_is_safe, divisor_is_positive), lanes_left, b.i64(1))
