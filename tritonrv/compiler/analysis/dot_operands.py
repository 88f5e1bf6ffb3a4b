"""Which operands of a dot can be read where they lie. The others are copied to scratch first."""

from tritonrv.compiler.analysis.expressions import ZERO, Expr, Iteration, Var, variables_of
from tritonrv.compiler.analysis.indexing import Indexer
from tritonrv.compiler.analysis.strides import LaneStrides
from tritonrv.compiler.analysis.tile_graph import Use
from tritonrv.compiler.codegen.bounds import conditions_under
from tritonrv.compiler.ir.nodes import Op, Value
from tritonrv.compiler.ir.ops import VIEWS


def operands_to_pack(dot: Op, indexer: Indexer) -> dict[Value, str]:
    """Each operand that needs packing, with the reason."""
    if dot in indexer.fallback:
        return {}  # it will be scalar code, and is not worth any scratch
    index = indexer.identity(dot.result.shape)
    left, right, _ = indexer.inputs(dot, index)
    depth, lane = indexer.inner(dot), next(iter(index[-1].variables), None)
    reasons = {left[0]: _obstacle(left, None, depth, indexer)}
    reasons[right[0]] = _obstacle(right, lane, depth, indexer) or reasons.get(right[0])
    return {value: reason for value, reason in reasons.items() if reason}


def ends_in_zeros(dot: Op, indexer: Indexer) -> bool:
    """Whether both operands are zero beyond each bound on K that will still be in sight after packing."""
    packed, masks, in_sight = operands_to_pack(dot, indexer), [], []
    for use in indexer.inputs(dot, indexer.identity(dot.result.shape))[:2]:
        in_sight += [] if use[0] in packed else conditions_under(indexer, [use])
        while op := use[0].made_by(*VIEWS, "fext", "sext"):
            use = indexer.inputs(op, use[1])[0]
        load = use[0].made_by("load")
        masks.append(indexer.guards(load, use[1]) if load and load.operands[2].constant == 0 else ())
    return all(bound in mask for bound in in_sight if indexer.inner(dot) in bound.expr.variables for mask in masks)


def _obstacle(use: Use, lane: Var | None, depth: Var, indexer: Indexer) -> str | None:
    """The left operand is read as scalars; the right one as vectors along `lane`, which may be widened on the way."""
    for _ in range(2 if lane else 1):
        while op := use[0].made_by(*VIEWS):
            use = indexer.inputs(op, use[1])[0]
        if lane and (op := use[0].made_by("fext", "sext", "sitofp")):
            use = indexer.inputs(op, use[1])[0]
    value, index = use
    if not value.shape or (value.op is None and value not in indexer.within):
        return None  # a scalar; or a carried tile, which is in scratch already
    load = value.made_by("load")
    if not load:
        return None if value.made_by("reduce", "scan") else "it is computed"
    address = indexer.address(load, index)
    if any(_is_irregular(condition.expr, depth) for condition in indexer.guards(load, index)):
        return "its mask is not a bound on one axis"
    if not lane:
        return "its addresses are irregular" if LaneStrides(indexer, depth).of(address) is None else None
    # Where the result ends in a store of its own shape, that store's bounds will limit the lanes.
    stores = [op for op in indexer.stores if lane in variables_of(indexer.identity(op.operands[0].shape))]
    known = [guard for op in stores for guard in indexer.guards(op, indexer.identity(op.operands[0].shape))]
    step = LaneStrides(indexer, lane, lambda atom: atom.variables == lane.variables, known).of(address)
    return None if step in (ZERO, Expr.of(value.dtype.size)) else "its rows are not known to be contiguous"


def _is_irregular(bound: Expr, depth: Var) -> bool:
    axes = [var for var in bound.variables if not isinstance(var, Iteration)]
    return len(axes) > 1 or bound.coefficient(depth) is None
