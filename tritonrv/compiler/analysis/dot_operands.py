"""Finds which operands of a dot can be read where they lie. The others must be *packed*: copied to scratch first.

A dot is computed as outer products. So the left operand is read as scalars along K, and the right one as vectors along
the result's last axis.
"""

from tritonrv.compiler.analysis.expressions import ZERO, Expr, Iteration, Var, variables_of
from tritonrv.compiler.analysis.indexing import Condition, Indexer
from tritonrv.compiler.analysis.strides import LaneStrides
from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Value

MAX_WIDENINGS = 2  # of the right operand, after it is loaded


def operands_to_pack(dot: ops.Dot, indexer: Indexer) -> dict[Value, str]:
    """Each operand that needs packing, with the reason."""
    if dot.tile:
        return {}  # it is a microkernel, and what pays to be packed has been
    if indexer.is_in_fallback(dot):
        return {}  # it will be scalar code, and is not worth any scratch
    columns = indexer.identity(dot.result.shape)[-1].variable
    return _obstacles(dot, (None, columns), indexer)


def transposed_operands_to_pack(dot: ops.Dot, indexer: Indexer) -> dict[Value, str]:
    """As `operands_to_pack`, if the left operand were read as vectors down its columns, and the right as scalars."""
    rows = indexer.identity(dot.result.shape)[-2].variable
    return _obstacles(dot, (rows, None), indexer)


def _obstacles(dot: ops.Dot, lanes: tuple[Var | None, Var | None], indexer: Indexer) -> dict[Value, str]:
    """`lanes` has the variable along which each factor is read as vectors, or None if it is read as scalars."""
    factors = indexer.inputs(dot, indexer.identity(dot.result.shape))[:2]
    reasons = {}
    for operand, lane in zip(factors, lanes, strict=True):
        if reason := _obstacle(operand, lane, indexer.depth(dot), indexer):
            reasons[operand.value] = reason
    return reasons


def ends_in_zeros(dot: ops.Dot, indexer: Indexer) -> bool:
    """Whether both operands are zero beyond each bound on K that will still be in sight after packing."""
    packed = operands_to_pack(dot, indexer)
    factors = indexer.inputs(dot, indexer.identity(dot.result.shape))[:2]
    in_sight: list[Condition] = []
    zero_outside = []
    for factor in factors:
        if factor.value not in packed:
            in_sight += indexer.guards_under([factor])
        zero_outside.append(_zero_outside(factor, indexer))
    bounds_on_k = [bound for bound in in_sight if indexer.depth(dot) in bound.expr.variables]
    return all(bound in conditions for bound in bounds_on_k for conditions in zero_outside)


def _zero_outside(factor: Element, indexer: Indexer) -> tuple[Condition, ...]:
    """The conditions of which each must hold for the factor not to be zero."""
    while op := factor.value.defined_by(ops.View, ops.FExt, ops.FTrunc, ops.SExt):
        (factor,) = indexer.inputs(op, factor.at)
    if (select := factor.value.defined_by(ops.Select)) and select.if_false.constant == 0:
        return indexer.guards(select, factor.at)
    load = factor.value.defined_by(ops.Load)
    return indexer.guards(load, factor.at) if load and load.other.constant == 0 else ()


def _obstacle(operand: Element, lane: Var | None, depth: Var, indexer: Indexer) -> str | None:
    """Why the operand can't be read in place: as vectors along `lane`, or as scalars if that is None."""
    operand = indexer.behind_views(operand)
    for _ in range(MAX_WIDENINGS if lane else 0):
        if widening := operand.value.defined_by(ops.FExt, ops.SExt, ops.SIToFP):
            operand = indexer.behind_views(indexer.source(widening, operand.at))
    value, index = operand
    is_carried_in_scratch = value.op is None and not indexer.iterations_around(value)
    if not value.shape or is_carried_in_scratch or value.defined_by(ops.Combining):
        return None
    load = value.defined_by(ops.Load)
    if not load:
        return "it is computed"
    address = indexer.address(load, index)
    if not all(_is_bound_on_one_axis(guard, depth) for guard in indexer.guards(load, index)):
        return "its mask is not a bound on one axis"
    if not lane:
        return "its addresses are irregular" if LaneStrides(indexer, depth).of(address) is None else None
    strides = LaneStrides(indexer, lane, lambda atom: atom.variables == {lane}, _bounds_of_stores(lane, indexer))
    is_contiguous = strides.of(address) in (ZERO, Expr.of(value.dtype.size))
    return None if is_contiguous else "its rows are not known to be contiguous"


def _is_bound_on_one_axis(guard: Condition, depth: Var) -> bool:
    axes = [var for var in guard.expr.variables if not isinstance(var, Iteration)]
    return len(axes) <= 1 and guard.expr.is_affine_in([depth])


def _bounds_of_stores(lane: Var, indexer: Indexer) -> list[Condition]:
    """Where the dot's result ends in a store of its own shape, that store's mask will limit the lanes."""
    indices = {store: indexer.identity(store.domain) for store in indexer.stores}
    over_lane = [store for store, index in indices.items() if lane in variables_of(index)]
    return [guard for store in over_lane for guard in indexer.guards(store, indices[store])]
