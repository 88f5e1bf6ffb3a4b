"""A dot as outer products. One vector of the right operand meets one scalar of the left for each unrolled row."""

from functools import partial

from tritonrv.compiler.analysis.expressions import Index
from tritonrv.compiler.codegen import bounds
from tritonrv.compiler.codegen.builder import LoopBuilder
from tritonrv.compiler.codegen.scope import Scope
from tritonrv.compiler.ir.nodes import Op, Value
from tritonrv.compiler.ir.types import INTEGERS, DType

UNROLL = 8  # steps along K in one pass of the loop, so that the left operand's offsets are immediates


def multiply(scope: Scope, op: Op, index: Index, scalar: bool) -> None:
    """Define the dot's result in every row of the current step."""
    b, dtype = scope.b, op.result.dtype
    left, right, addend = scope.indexer.inputs(op, index)
    depth, places = scope.indexer.inner(op), scope.places(index, scalar)

    def step(inner: Scope, sums: list[Value]) -> list[Value]:
        vectors = [inner.value(right, place) for place in places]
        # Floats are all read before the first is used, which hides the loads' latency on an in-order core.
        # Integers would take the registers that the addresses need.
        for place in places if dtype.is_float else ():
            inner.value(left, place)
        return [
            _multiply_add(b, inner.value(left, place), vector, total, dtype)
            for place, vector, total in zip(places, vectors, sums, strict=True)
        ]

    def passes(outer: Scope, span: bounds.Span, sums: list[Value], unroll: bool = False) -> list[Value]:
        def body(at: Value, sums: list[Value]) -> list[Value]:
            return step(outer.fork(depth, at), sums)

        return b.unrolled(*span, 1, UNROLL, sums, body) if unroll else b.loop(*span, b.i64(1), sums, body)

    unrolled = partial(passes, unroll=not scalar and depth.extent >= UNROLL and not scope.not_all)
    scope.load_invariants([left, right])
    sums = [b.splat(scope.value(addend, place), not scalar) for place in places]
    conditions = bounds.usable(scope, depth, bounds.conditions_under(scope.indexer, [left, right]))
    idle = op.attrs["ends_in_zeros"] and all(condition.expr.coefficient(depth) for condition in conditions)
    sums = bounds.split(scope, depth, conditions, sums, unrolled, (lambda _, __, sums: sums) if idle else passes)
    for place, total in zip(places, sums, strict=True):
        scope.define((op.result, index), place, total)


def _multiply_add(b: LoopBuilder, x: Value, y: Value, total: Value, dtype: DType) -> Value:
    if x.constant == 0 and y.constant == 0:
        return total
    if dtype.is_float:
        return b.op("fma", b.op("fext", x, dtype=dtype), b.op("fext", y, dtype=dtype), total, in_place=True)
    half = INTEGERS[max(dtype.bits // 2, x.dtype.bits)]  # RVV multiplies and widens by one step
    product = b.op("mul", *(b.resize(b.resize(factor, half), dtype) for factor in (x, y)))
    return b.splat(b.op("add", total, product), bool(total.type.lanes))
