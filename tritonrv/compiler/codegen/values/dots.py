"""Computes a dot as outer products. For each step along K, one vector of the right operand is loaded. It then meets one
scalar of the left operand for each row of the register tile, whose sums stay in registers throughout.
"""

from functools import partial

from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.codegen import bounds
from tritonrv.compiler.codegen.builder import LoopBuilder
from tritonrv.compiler.codegen.scope import Evaluation, Request, Scope
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import INTEGERS


def evaluate_dot(scope: Scope, dot: ops.Dot, request: Request) -> Evaluation:
    """Defines the dot's result in every row of the register tile, and returns the one that was asked for."""
    b, index, is_scalar = scope.b, request.element.at, request.part.is_scalar
    left, right, addend = scope.indexer.inputs(dot, index)
    depth, rows = scope.indexer.depth(dot), scope.position.parts(index, is_scalar)

    def step(outer: Scope, k: Value, sums: list[Value]) -> list[Value]:
        inner = outer.at(depth, k)
        vectors = [inner.value(right, row) for row in rows]
        # Floats are all loaded before the first is used, which hides the loads' latency on an in-order core.
        # Integers would take the registers that the addresses need.
        for row in rows if dot.result.dtype.is_float else ():
            inner.value(left, row)
        return [
            _multiply_add(b, inner.value(left, row), vector, total)
            for row, vector, total in zip(rows, vectors, sums, strict=True)
        ]

    def loop(outer: Scope, steps: bounds.Interval, sums: list[Value]) -> list[Value]:
        if dot.unroll > 1 and not is_scalar and not outer.facts.is_in_remainder:
            return b.unrolled(*steps, 1, dot.unroll, sums, partial(step, outer))
        return b.loop(*steps, b.i64(1), sums, partial(step, outer))

    def no_loop(outer: Scope, steps: bounds.Interval, sums: list[Value]) -> list[Value]:
        return sums

    scope.load_invariants([left, right])
    sums = []
    for row in rows:
        (start,) = yield [scope.request(addend, row)]
        b.loc = dot.loc
        sums.append(b.splat(start, not is_scalar))
    conditions = bounds.can_bound(scope, depth, scope.indexer.guards_under([left, right]))
    remainder_adds_zeros = dot.ends_in_zeros and all(condition.expr.coefficient(depth) for condition in conditions)
    sums = bounds.split(scope, depth, conditions, sums, loop, no_loop if remainder_adds_zeros else loop)
    for row, total in zip(rows, sums, strict=True):
        scope.define(Element(dot.result, index), row, total)
    return scope.computed[request]


def _multiply_add(b: LoopBuilder, x: Value, y: Value, total: Value) -> Value:
    dtype = total.dtype
    if x.constant == 0 and y.constant == 0:
        return total
    if dtype.is_float:
        return b.apply("fma", b.apply("fext", x, dtype=dtype), b.apply("fext", y, dtype=dtype), total, in_place=True)
    half_width = INTEGERS[max(dtype.bits // 2, x.dtype.bits)]  # RVV multiplies and widens by one step
    product = b.apply("mul", *(b.resize(b.resize(factor, half_width), dtype) for factor in (x, y)))
    return b.splat(b.apply("add", total, product), total.is_vector)
