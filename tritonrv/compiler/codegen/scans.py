"""A scan along the vector: log steps within each strip, and the strip's last element carried to the next."""

from tritonrv.compiler.codegen import bounds
from tritonrv.compiler.codegen.builder import held_as
from tritonrv.compiler.codegen.reductions import combine, operands_of, write_scan
from tritonrv.compiler.codegen.scope import Place, Scope
from tritonrv.compiler.ir.nodes import Op, Value
from tritonrv.compiler.ir.types import I1, I16, Lanes
from tritonrv.compiler.schedule.loops import Plan


def scan_across_lanes(scope: Scope, nest: Op, plan: Plan) -> None:
    b, root, steps, along = scope.b, plan.roots[0], plan.steps, plan.along
    assert steps and along

    def body(strip: Scope, carried: list[Value]) -> list[Value]:
        started, *before = carried

        def double(state: list[Value]) -> list[Value]:
            distance, *values = state
            earlier = [b.vector("slide_up", [value, distance], value.dtype) for value in values]
            reached = b.compare("uge", b.vector("lane_index", [], I16), b.resize(distance, I16))
            pairs = zip(combine(strip.fork(), root, earlier, values, reached), values, strict=True)
            return [b.op("shl", distance, b.i64(1)), *(b.op("select", reached, new, old) for new, old in pairs)]

        state = [b.i64(1), *operands_of(strip, root, plan, Place())]
        _, *own = b.repeat(state, lambda state: b.compare("ult", state[0], b.strip.vl), double)
        values = b.branch(started, lambda: combine(strip.fork(), root, before, own), lambda: own)
        write_scan(strip, plan, Place(), values)
        last = b.op("sub", b.strip.vl, b.i64(1))
        return [b.const(1, I1), *(b.scalar("extract", [value, last], value.dtype) for value in values)]

    scope.load_invariants(plan.uses)
    # The work for each element grows with the logarithm of the strip's length, so one register is best.
    lanes = Lanes(plan.useful, max_count=max(64 // max(result.dtype.bits for result in root.results), 1))
    nothing = [b.const(0, held_as(result.dtype)) for result in root.results]
    scope.strips(steps, lanes, bounds.whole(scope, along), [b.const(0, I1), *nothing], body)
