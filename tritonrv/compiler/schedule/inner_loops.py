"""Schedules the loops inside a strip: the K loop of a dot, and lazy loops.

One such op may run in several nests, so these choices are its own attributes and no part of a nest's `Schedule`.
"""

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel
from tritonrv.compiler.ir.types import max_length
from tritonrv.machine.cost_model import TINY_BODY, UNROLL

MAX_STEP = 1 << 16  # The unrolled loop's step must still fit its counter.


def schedule_inner_loops(kernel: Kernel, masks_as_bounds: bool) -> None:
    for op in kernel.body.walk():
        if isinstance(op, ops.Dot) and not op.tile and max_length(op.left.shape[-1]) >= UNROLL:
            op.unroll = UNROLL
        # Only an innermost loop is copied, so that the code does not multiply.
        if isinstance(op, ops.For) and op.lazy and not op.body.find(ops.Dot, ops.For):
            op.has_unmasked_copy = masks_as_bounds
            if 0 < (op.step.constant or 0) < MAX_STEP and _is_tiny(op):
                op.unroll = _iterations_at_once(op)


def _iterations_at_once(loop: ops.For) -> int:
    """A loop of packed dots is often only a few steps long. It is then written out whole."""
    start, stop, step = (bound.constant for bound in loop.bounds)
    if loop.body.find(ops.PackedDot) and start is not None and stop is not None:
        return min(len(range(start, stop, step)), UNROLL)
    return UNROLL


def _is_tiny(loop: ops.For) -> bool:
    if any(op.regions for op in loop.body.ops):
        return False
    return sum(op.result.dtype.is_float for op in loop.body.ops if not isinstance(op, ops.View)) <= TINY_BODY
