"""Chooses which of the loops inside a strip are unrolled: the K loop of a dot, and lazy loops with a tiny body."""

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel

UNROLL = 8  # In a dot this makes the offsets of the left operand's scalars into immediates.
TINY_BODY = 4  # With no more float ops than this, counting the iterations is a fair share of a loop's cost.
MAX_STEP = 1 << 16  # The unrolled loop's step must still fit its counter.


def choose_unrolling(kernel: Kernel) -> None:
    for op in kernel.body.walk():
        if isinstance(op, ops.Dot) and op.left.static_shape[-1] >= UNROLL:
            op.unroll = UNROLL
        if isinstance(op, ops.For) and op.lazy and 0 < (op.step.constant or 0) < MAX_STEP and _is_tiny(op):
            op.unroll = UNROLL


def _is_tiny(loop: ops.For) -> bool:
    if any(op.regions or isinstance(op, ops.Dot) for op in loop.body.ops):
        return False
    return sum(op.result.dtype.is_float for op in loop.body.ops) <= TINY_BODY
