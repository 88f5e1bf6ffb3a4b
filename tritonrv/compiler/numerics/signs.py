"""Proves that a value is never positive, because its own maximum has been subtracted from it.

Every stable softmax computes `exp(x - max(x))`. Such an `exp` can't overflow, so it gets a cheaper expansion.
"""

import math
from collections import deque
from typing import NamedTuple

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import Shape


class _Candidate(NamedTuple):
    """A value that may be an upper bound of some tile."""

    value: Value
    # Once the search has passed a broadcast, this is the shape of its source. It shows which axes were repeated.
    broadcast_from: Shape | None = None


def is_at_most_zero(value: Value) -> bool:
    """Whether each element is at most zero, or else is the positive NaN that RISC-V's arithmetic gives."""
    while True:
        match value.op:
            case ops.FExt(source=source) | ops.Broadcast(source=source) | ops.Reshape(source=source):
                value = source
            case ops.FMul(left=left, right=factor) if factor.constant is not None and 0 < factor.constant < math.inf:
                value = left
            case ops.FSub(left=left, right=right):
                return _is_upper_bound(right, left)
            case _:
                return False


def _is_upper_bound(bound: Value, x: Value) -> bool:
    """Whether no element of `x` is above its element of `bound`.

    This searches the values that `bound` is at least as large as, for `x` itself or for the maximum of `x`. It visits
    each one once, and the nearest first: in a running maximum, the newest term is the one that is wanted.
    """
    pending = deque([_Candidate(bound)])
    seen = set(pending)
    while pending:
        candidate = pending.popleft()
        if candidate.value is x:
            if candidate.broadcast_from is None:
                return True
        elif _is_maximum_of(candidate, x):
            return True
        else:
            for smaller in _lower_bounds(candidate):
                if smaller not in seen:
                    seen.add(smaller)
                    pending.append(smaller)
    return False


def _lower_bounds(candidate: _Candidate) -> list[_Candidate]:
    """The operands that the candidate is at least as large as, wherever it is not NaN."""
    value, broadcast_from = candidate
    match value.op:
        case ops.Broadcast(source=source) if broadcast_from is None:
            return [_Candidate(source, source.shape)]
        case ops.Reshape(source=source) if broadcast_from is not None:
            return [_Candidate(source, broadcast_from)]
        case ops.FMax(operands=sides) | ops.Math(function="maximum", arguments=sides):
            return [_Candidate(side, broadcast_from) for side in sides if side.shape == value.shape]
        case ops.Select(if_true=if_true, if_false=if_false) if math.isnan(if_true.constant or 0):
            return [_Candidate(if_false, broadcast_from)]
    return []


def _is_maximum_of(candidate: _Candidate, x: Value) -> bool:
    """Whether the candidate reduces `x` with `fmax`, and is then repeated along the same axis that it reduced."""
    reduction = candidate.value.defined_by(ops.Reduce)
    if reduction is None or reduction.tiles != [x]:
        return False
    maximum = reduction.combiner.yields[0].defined_by(ops.FMax)
    if maximum is None or {maximum.left, maximum.right} != set(reduction.combiner.args):
        return False
    is_scalar = not candidate.value.shape
    shape_with_axis_kept = (*x.shape[: reduction.axis], 1, *x.shape[reduction.axis + 1 :])
    return is_scalar or candidate.broadcast_from == shape_with_axis_kept
