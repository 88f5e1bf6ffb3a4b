"""Writes scans, and the reductions whose combiner is any function of the user's.

No identity is known for such a combiner, so the first element, or the first strip, is what the results start from.
"""

from collections.abc import Sequence

from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.codegen import bounds
from tritonrv.compiler.codegen.builder import lowered_dtype
from tritonrv.compiler.codegen.loops.scheduled_nest import ScheduledNest
from tritonrv.compiler.codegen.loops.strips import write_strips
from tritonrv.compiler.codegen.position import ALL_LANES, Part
from tritonrv.compiler.codegen.scope import Scope
from tritonrv.compiler.codegen.values import memory
from tritonrv.compiler.codegen.values.regions import run_region
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import I1, I16


def combine_sequentially(scope: Scope, nest: ScheduledNest, root: ops.Combining, part: Part) -> list[Value]:
    """Goes along the combined axis in order, with a result in each lane. Returns the last results."""
    b, axis = scope.b, nest.combined
    assert axis

    def body(position: Value, so_far: list[Value]) -> list[Value]:
        inner = scope.at(axis, position)
        operands = _operands(inner, nest, root, part)
        is_first = b.compare("eq", position, b.i64(0))
        results = b.branch(is_first, lambda: operands, lambda: _combine(inner.fork(), root, so_far, operands))
        if isinstance(root, ops.Scan):
            _store_scan(inner, nest, part, results)
        return results

    lanes = None if part.is_scalar else b.strip.lanes
    nothing_yet = [b.undefined(lowered_dtype(result.dtype), lanes) for result in root.results]
    return b.loop(*bounds.whole(scope, axis), b.i64(1), nothing_yet, body)


def reduce_by_tree(scope: Scope, nest: ScheduledNest, root: ops.Combining) -> list[Value]:
    """Combines each strip into the first, lane by lane. Then it halves that until one lane is left."""
    assert nest.combined
    b, lanes = scope.b, nest.new_lanes()

    def combined(where: Scope, totals: Sequence[Value], later: Sequence[Value]) -> list[Value]:
        return [b.keep_tail(*pair) for pair in zip(_combine(where, root, totals, later), totals, strict=True)]

    # The state is the number of lanes that hold totals, then the totals.
    def add_strip(strip: Scope, state: list[Value]) -> list[Value]:
        filled, *totals = state
        operands = _operands(strip, nest, root, ALL_LANES)
        is_first = b.compare("eq", filled, b.i64(0))
        return b.branch(
            is_first, lambda: [b.strip.vl, *operands], lambda: [filled, *combined(strip.fork(), totals, operands)]
        )

    def halve(state: list[Value]) -> list[Value]:
        filled, *totals = state
        upper_lanes = b.apply("lshr", filled, b.i64(1))
        lower_lanes = b.apply("sub", filled, upper_lanes)
        with b.over(lanes, upper_lanes):
            upper = [b.vector("slide_down", [total, lower_lanes], total.dtype) for total in totals]
            return [lower_lanes, *combined(scope.fork(), totals, upper)]

    nothing_yet = [b.undefined(lowered_dtype(result.dtype), lanes) for result in root.results]
    state = write_strips(scope, nest, lanes, bounds.whole(scope, nest.combined), [b.i64(0), *nothing_yet], add_strip)
    _, *totals = b.repeat(state, lambda state: b.compare("ugt", state[0], b.i64(1)), halve)
    return [b.scalar("extract", [total, b.i64(0)], total.dtype) for total in totals]


def scan_in_log_steps(scope: Scope, nest: ScheduledNest, root: ops.Combining) -> list[Value]:
    """Scans each strip as Hillis and Steele do, and carries the strip's last results to the next. Returns the last."""
    assert nest.combined
    b = scope.b

    def scan_strip(strip: Scope, carried: list[Value]) -> list[Value]:
        has_started, *before_strip = carried

        def combine_at_distance(state: list[Value]) -> list[Value]:
            distance, *values = state
            earlier = [b.vector("slide_up", [value, distance], value.dtype) for value in values]
            has_earlier = b.compare("uge", b.lane_index(I16), b.resize(distance, I16))
            pairs = zip(_combine(strip.fork(), root, earlier, values, has_earlier), values, strict=True)
            return [b.apply("shl", distance, b.i64(1)), *(b.apply("select", has_earlier, *pair) for pair in pairs)]

        state = [b.i64(1), *_operands(strip, nest, root, ALL_LANES)]
        _, *within_strip = b.repeat(state, lambda state: b.compare("ult", state[0], b.strip.vl), combine_at_distance)
        results = b.branch(
            has_started, lambda: _combine(strip.fork(), root, before_strip, within_strip), lambda: within_strip
        )
        _store_scan(strip, nest, ALL_LANES, results)
        last_lane = b.apply("sub", b.strip.vl, b.i64(1))
        return [b.true(), *(b.scalar("extract", [result, last_lane], result.dtype) for result in results)]

    nothing_yet = [b.const(0, lowered_dtype(result.dtype)) for result in root.results]
    row = bounds.whole(scope, nest.combined)
    _, *last = write_strips(scope, nest, nest.new_lanes(), row, [b.const(0, I1), *nothing_yet], scan_strip)
    return last


def _operands(scope: Scope, nest: ScheduledNest, root: ops.Combining, part: Part) -> list[Value]:
    values = [scope.value(Element(tile, nest.index), part) for tile in root.tiles]
    scope.b.loc = root.loc
    return [scope.b.splat(value, not part.is_scalar) for value in values]


def _combine(
    scope: Scope, root: ops.Combining, earlier: Sequence[Value], later: Sequence[Value], active: Value | None = None
) -> list[Value]:
    """Applies the combiner. The results are vectors if `later` are."""
    results = run_region(scope, root.combiner, [*earlier, *later], active)
    return [scope.b.splat(result, like.is_vector) for result, like in zip(results, later, strict=True)]


def _store_scan(scope: Scope, nest: ScheduledNest, part: Part, results: Sequence[Value]) -> None:
    for tile, result in zip(nest.roots[0].results, results, strict=True):
        scope.define(Element(tile, nest.index), part, result)
    for store in nest.roots:
        if isinstance(store, ops.Store):
            memory.store(scope, store, nest.index, part)
