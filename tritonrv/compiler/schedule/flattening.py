"""Chooses which neighbouring axes of a nest share one loop, so that short rows still fill long vectors.

    x + 16 * row + 4 * column, for 32 rows of 4    ->    x + 4 * i, for i up to 128

With one counter, the row is `i // 4` and the column is `i - 4 * (i // 4)`. Any axes could be flattened soundly, as the
elements keep their order. It is done only where all those quotients cancel, so that no access is any the worse for it.
"""

from tritonrv.compiler.analysis.expressions import Expr, Index, Quotient, variables_of
from tritonrv.compiler.analysis.indexing import Indexer
from tritonrv.compiler.analysis.tile_graph import element_of
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Op
from tritonrv.compiler.ir.types import Symbol
from tritonrv.compiler.schedule.nest_analysis import axis_groups


def choose_flattened_axes(nest: ops.Nest, indexer: Indexer) -> tuple[tuple[int, ...], ...]:
    """Tries to join each pair of neighbouring loops, from the innermost out."""
    groups = axis_groups(nest.shape)
    if len(groups) < 2:
        return ()
    inputs = [element for root in nest.roots for element in indexer.inputs(root, indexer.identity(nest.shape))]
    if indexer.lazy_ops(inputs, ops.AnyDot):
        return ()  # a register tile needs its rows and its columns apart
    for position in reversed(range(len(groups) - 1)):
        outer, inner = groups[position : position + 2]
        if nest.combined_axis in outer + inner or isinstance(nest.shape[inner[0]], Symbol):
            continue
        joined = [*groups[:position], outer + inner, *groups[position + 2 :]]
        if _quotients_cancel(nest, indexer.flattened(nest.shape, joined), indexer):
            groups = joined
    return tuple(group for group in groups if len(group) > 1)


def _quotients_cancel(nest: ops.Nest, nest_index: Index, indexer: Indexer) -> bool:
    """Whether no quotient is left in an address, or in an index that is computed as a number."""
    variables = variables_of(nest_index)
    computed: list[Expr] = []
    pending: list[tuple[Op, Index]] = [(root, nest_index) for root in nest.roots]
    seen = set(pending)
    while pending:
        op, index = pending.pop()
        inputs = list(indexer.inputs(op, index))
        if isinstance(op, ops.Iota):
            computed.append(index[0])
        # An address or a mask that is affine in the variables is never computed lane by lane.
        if isinstance(op, ops.Access):
            computed.append(indexer.address(op, index))
            if computed[-1].is_affine_in(variables):
                inputs.remove(element_of(op.pointer, index))
        if isinstance(op, ops.MaskedAccess):
            guards = indexer.guards(op, index)
            if all(guard.expr.is_affine_in(variables) for guard in guards):
                inputs.remove(element_of(op.mask, index))
        for value, at in inputs:
            if value.op and indexer.is_lazy(value.op) and (value.op, at) not in seen:
                seen.add((value.op, at))
                pending.append((value.op, at))
    return not any(isinstance(atom, Quotient) for expr in computed for atom in expr.atoms())
