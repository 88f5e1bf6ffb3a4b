"""Which operands of a dot can be read where they lie. The others are copied to scratch first."""

from tritonrv.ir.nodes import Op, Value
from tritonrv.ir.ops import VIEWS
from tritonrv.lowering.forms import ZERO, Form, Var
from tritonrv.lowering.indexing import Indexer
from tritonrv.lowering.steps import Steps
from tritonrv.lowering.views import Use


def operands_to_pack(dot: Op, indexer: Indexer) -> dict[Value, str]:
    """Each operand that needs packing, with the reason."""
    index = indexer.identity(dot.result.shape)
    left, right, _ = indexer.inputs(dot, index)
    depth, lane = indexer.inner(dot), next(iter(index[-1].variables), None)
    reasons = {left[0]: _obstacle(left, None, depth, indexer)}
    reasons[right[0]] = _obstacle(right, lane, depth, indexer) or reasons.get(right[0])
    return {value: reason for value, reason in reasons.items() if reason}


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
    if any(_is_irregular(condition.form, depth) for condition in indexer.guards(load, index)):
        return "its mask is not a bound on one axis"
    if not lane:
        return "its addresses are irregular" if Steps(indexer, depth).of(address) is None else None
    step = Steps(indexer, lane, lambda atom: atom.variables == lane.variables).of(address)
    return None if step in (ZERO, Form.of(value.dtype.size)) else "its rows are not known to be contiguous"


def _is_irregular(bound: Form, depth: Var) -> bool:
    axes = [var for var in bound.variables if var.extent < 1 << 32]
    return len(axes) > 1 or bound.slope(depth) is None
