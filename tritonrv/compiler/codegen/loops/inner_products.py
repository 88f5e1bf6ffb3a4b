"""Writes a microkernel of inner products: sums of products along the vector axis, for several rows at once.

The nest has a reduction for each row of the left operand, and its register tile takes several rows of the right one.
Each pair of rows keeps a vector of partial sums, so every vector that is loaded is used several times.

A short strip must leave the other lanes of the sums alone, which costs a `vsetvli` before and after each multiply-add.
So the full strips have a loop of their own, and the first of them gives the sums their values.
"""

from collections.abc import Sequence

from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.codegen import bounds
from tritonrv.compiler.codegen.loops.scheduled_nest import ScheduledNest
from tritonrv.compiler.codegen.loops.strips import in_strip, write_strips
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
    zero, (start, stop) = b.const(-0.0 if dtype.is_float else 0, dtype), bounds.whole(scope, nest.combined)
    full = b.scalar("capacity", (), I64, lanes=lanes)

    def zeros() -> list[Value]:
        with b.over(lanes, b.scalar("vlmax", (), I64, lanes=lanes)):
            return [start, *(b.splat(zero) for _ in terms)]

    def add_full_strip(position: Value, sums: Sequence[Value | None]) -> list[Value]:
        strip = in_strip(scope, nest, position, tested_strides={})
        with b.over(lanes, full):
            return [b.splat(_accumulate(strip, *term, total)) for term, total in zip(terms, sums, strict=True)]

    def full_strips() -> list[Value]:
        end = b.apply("sub", stop, b.apply("urem", stop, full))
        return [end, *b.loop(full, end, full, add_full_strip(start, [None] * len(terms)), add_full_strip)]

    def add_any_strip(strip: Scope, sums: list[Value]) -> list[Value]:
        return [_accumulate(strip, *term, total, keeps_tail=True) for term, total in zip(terms, sums, strict=True)]

    if nest.schedule.ends_strips_at_runs:
        done, *sums = zeros()
    else:
        done, *sums = b.branch(b.compare("slt", stop, full), zeros, full_strips)
    sums = write_strips(scope, nest, lanes, bounds.Interval(done, stop), sums, add_any_strip)
    combiner = "fadd" if dtype.is_float else "add"
    results = [b.scalar("vreduce", [total, zero, b.i64(0)], dtype, combiner=combiner, whole=True) for total in sums]
    per_row = len(nest.inputs)
    return [results[first : first + per_row] for first in range(0, len(results), per_row)]


def _accumulate(strip: Scope, term: Element, part: Part, total: Value | None, keeps_tail: bool = False) -> Value:
    """The term is a product or a sum of products, and each product becomes one multiply-add."""
    b = strip.b
    if addition := term.value.defined_by(ops.Add, ops.FAdd):
        first, second = strip.indexer.inputs(addition, term.at)
        return _accumulate(strip, second, part, _accumulate(strip, first, part, total, keeps_tail), keeps_tail)
    product = strip.value(term, part)
    if total is None:
        return product
    if factors := product.defined_by(ops.FMul):
        new_total = b.apply("fma", factors.left, factors.right, total)
    else:
        new_total = b.apply("fadd" if total.dtype.is_float else "add", total, product)
    return b.keep_tail(new_total, total) if keeps_tail else new_total
