"""Gives each scratch buffer its offset, so that two buffers share bytes only if they are never alive together.

A buffer is alive from its first access to its last. If it is declared outside a loop or a branch that accesses it, it
is alive throughout that op, since a later iteration may read what an earlier one wrote.
"""

from tritonrv.compiler.analysis.arena import Lifetime, place
from tritonrv.compiler.analysis.positions import Positions
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Block, Kernel, Value

_ACCESSES = (ops.ScalarAccess, ops.VectorAccess, ops.Report)


def place_buffers(kernel: Kernel) -> Kernel:
    """Changes a loop IR kernel in place."""
    if buffers := kernel.body.find(ops.Buffer):
        lifetimes = _find_lifetimes(kernel)
        offsets, _ = place([lifetimes.get(buffer, Lifetime(buffer.size, 0, 0)) for buffer in buffers])
        for buffer, offset in zip(buffers, offsets, strict=True):
            buffer.offset = offset
    return kernel


def scratch_bytes(kernel: Kernel) -> int:
    return max(((buffer.offset or 0) + buffer.size for buffer in kernel.body.find(ops.Buffer)), default=0)


def _find_lifetimes(kernel: Kernel) -> dict[ops.Buffer, Lifetime]:
    positions = Positions(kernel)
    lifetimes: dict[ops.Buffer, Lifetime] = {}
    buffers_behind: dict[Value, set[ops.Buffer]] = {}  # addresses are integers here, so any arithmetic passes them on

    def visit(block: Block) -> set[ops.Buffer]:
        """Returns the buffers that the block accesses but does not declare."""
        accessed: set[ops.Buffer] = set()
        for op in block.ops:
            buffers = set[ops.Buffer]().union(*(buffers_behind.get(operand, ()) for operand in op.operands))
            if isinstance(op, ops.Buffer):
                buffers_behind[op.result] = {op}
            elif op.regions or isinstance(op, _ACCESSES):
                buffers = buffers.union(*map(visit, op.regions))
                for buffer in buffers:
                    first = min(lifetimes[buffer].first, positions.of[op]) if buffer in lifetimes else positions.of[op]
                    lifetimes[buffer] = Lifetime(buffer.size, first, positions.end_of[op])
                accessed |= buffers
            elif buffers:
                buffers_behind.update(dict.fromkeys(op.results, buffers))
        return accessed.difference(block.ops)

    visit(kernel.body)
    return lifetimes
