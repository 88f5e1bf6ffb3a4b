"""Writes the loop over a nest's combined axis, by the method that its schedule names, and hands on the results."""

from collections.abc import Sequence

from tritonrv.compiler.analysis.combiners import plain_combiner
from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.codegen.builder import lowered_dtype
from tritonrv.compiler.codegen.loops import general_combiners
from tritonrv.compiler.codegen.loops.inner_products import write_inner_products
from tritonrv.compiler.codegen.loops.plain_reductions import PlainReductions
from tritonrv.compiler.codegen.loops.scheduled_nest import ScheduledNest
from tritonrv.compiler.codegen.position import FIRST_LANE, Part
from tritonrv.compiler.codegen.scope import Scope
from tritonrv.compiler.codegen.values import memory
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Value


def write_combining_loop(scope: Scope, nest: ScheduledNest) -> None:
    """Reduces or scans one row, or one row in each lane if the vector runs along another axis."""
    first, reduction = nest.roots[0], nest.schedule.reduction
    assert reduction
    part = Part(is_scalar=nest.lane is None) if reduction.method == "sequential" else FIRST_LANE
    scope.load_invariants(nest.inputs)
    if reduction.method == "inner_products":
        for row, sums in enumerate(write_inner_products(scope, nest)):
            _hand_on(scope, nest, Part(row, is_scalar=True), sums)
        return
    # Only plain reductions share a nest, so a scan or a reduction with any other combiner is the first root.
    is_general = isinstance(first, ops.Scan) or (isinstance(first, ops.Reduce) and not plain_combiner(first))
    match reduction.method, first:
        case "log_steps", ops.Scan() as scan:
            totals = general_combiners.scan_in_log_steps(scope, nest, scan)
        case "tree", ops.Reduce() as reduce:
            totals = general_combiners.reduce_by_tree(scope, nest, reduce)
        case "sequential", ops.Combining() as root if is_general:
            totals = general_combiners.combine_sequentially(scope, nest, root, part)
        case "sequential", _:
            totals = PlainReductions(scope, nest, reduction).sequential(part)
        case _:
            assert not is_general, f"{reduction.method} needs plain combiners"
            totals = PlainReductions(scope, nest, reduction).across_lanes()
    if not isinstance(first, ops.Scan):
        _hand_on(scope, nest, part, totals)


def _hand_on(scope: Scope, nest: ScheduledNest, part: Part, totals: Sequence[Value]) -> None:
    """A scalar result is used by the ops after the nest. A tile is stored by the nest's epilogue."""
    axis = nest.op.combined_axis
    assert axis is not None
    index = nest.index[:axis] + nest.index[axis + 1 :]
    results = [result for root in nest.roots for result in root.results]
    for result, total in zip(results, totals, strict=True):
        if total.dtype is not lowered_dtype(result.dtype):
            total = scope.b.apply("ftrunc", total, dtype=result.dtype, rounding="rne")
        if result.shape:
            scope.define(Element(result, index), part, total)
        else:
            scope.context.scalars[result] = total
    for store in nest.op.epilogue.find(ops.Store):
        memory.store(scope, store, index, part)
