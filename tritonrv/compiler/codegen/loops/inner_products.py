"""Writes a microkernel of inner products: sums of products along the vector axis, for several rows at once.

The nest has a reduction for each row of the left operand, and its register tile takes several rows of the right one.
Each pair of rows keeps a vector of partial sums, so every vector that is loaded is used several times.
"""

from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.codegen import bounds
from tritonrv.compiler.codegen.builder import LoopBuilder
from tritonrv.compiler.codegen.loops.scheduled_nest import ScheduledNest
from tritonrv.compiler.codegen.loops.strips import write_strips
from tritonrv.compiler.codegen.position import Part
from tritonrv.compiler.codegen.scope import Scope
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import I64


def write_inner_products(scope: Scope, nest: ScheduledNest) -> list[list[Value]]:
    """For each row of the register tile, the result of each reduction as a scalar."""
    b, tile = scope.b, nest.schedule.register_tile
    assert tile and nest.combined
    lanes, dtype = nest.new_lanes(tile.count), nest.roots[0].result.dtype
    terms = [(element, Part(row)) for row in range(scope.position.rows) for element in nest.inputs]

    def add_strip(strip: Scope, sums: list[Value]) -> list[Value]:
        return [_accumulate(strip, *term, total) for term, total in zip(terms, sums, strict=True)]

    zero = b.const(0, dtype)
    with b.over(lanes, b.scalar("vlmax", (), I64, lanes=lanes)):
        zeros = [b.splat(zero) for _ in terms]
    sums = write_strips(scope, nest, lanes, bounds.whole(scope, nest.combined), zeros, add_strip)
    combiner = "fadd" if dtype.is_float else "add"
    results = [b.scalar("vreduce", [total, zero, b.i64(0)], dtype, combiner=combiner, whole=True) for total in sums]
    per_row = len(nest.inputs)
    return [results[first : first + per_row] for first in range(0, len(results), per_row)]


def _accumulate(strip: Scope, term: Element, part: Part, total: Value) -> Value:
    """The term is a product or a sum of products, and each product becomes one multiply-add."""
    if addition := term.value.defined_by(ops.Add, ops.FAdd):
        for addend in strip.indexer.inputs(addition, term.at):
            total = _accumulate(strip, addend, part, total)
        return total
    return strip.b.keep_tail(_multiply_add(strip.b, strip.value(term, part), total), total)


def _multiply_add(b: LoopBuilder, product: Value, total: Value) -> Value:
    if factors := product.defined_by(ops.FMul):
        return b.apply("fma", factors.left, factors.right, total)
    return b.apply("fadd" if total.dtype.is_float else "add", total, product)
