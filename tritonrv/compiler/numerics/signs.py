"""Proves that a value has had its own maximum taken off, as before every stable softmax. Its exp can't overflow."""

import math

from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import Shape


def is_at_most_zero(value: Value) -> bool:
    """Whether each element is at most zero, or else is the positive NaN that RISC-V's arithmetic gives."""
    if op := value.made_by("fext", "broadcast", "reshape"):
        return is_at_most_zero(op.operands[0])
    if op := value.made_by("fmul"):
        return 0 < (op.operands[1].constant or 0) < math.inf and is_at_most_zero(op.operands[0])
    op = value.made_by("fsub")
    return bool(op and _bounds(op.operands[1], op.operands[0], None))


def _bounds(top: Value, x: Value, spread_from: Shape | None) -> bool:
    """Whether no element of `x` is above `top`. `spread_from` is the shape that `top` has before it is broadcast."""
    op = top.op
    if top is x:
        return spread_from is None
    if op is None:
        return False
    if op.name == "broadcast":
        return spread_from is None and _bounds(op.operands[0], x, op.operands[0].shape)
    if op.name == "reshape":
        return spread_from is not None and _bounds(op.operands[0], x, spread_from)
    if op.name == "fmax" or op.attrs.get("function") == "maximum":
        return any(side.shape == top.shape and _bounds(side, x, spread_from) for side in op.operands)
    if op.name == "select":
        return math.isnan(op.operands[1].constant or 0) and _bounds(op.operands[2], x, spread_from)
    if op.name != "reduce" or op.operands != [x]:
        return False
    (region,), axis = op.regions, op.attrs["axis"]
    largest = region.yields[0].made_by("fmax")
    aligned = not top.shape or spread_from == (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    return aligned and largest is not None and set(largest.operands) == set(region.args)
