"""Refuses a kernel that is too deep or too long to compile in reasonable time, with an error at the user's line."""

from tritonrv.compiler.ir.nodes import Kernel, Value
from tritonrv.errors import CompileError

MAX_NESTING = 64
# Of ops that each need the one before, once math functions are expanded. LLVM's time grows faster than such a chain.
LONGEST_CHAIN = 10_000


def check_limits(kernel: Kernel) -> Kernel:
    _check_nesting(kernel)
    _check_chains(kernel)
    return kernel


def _check_nesting(kernel: Kernel) -> None:
    blocks = [kernel.body]
    for _ in range(MAX_NESTING):
        blocks = [region for block in blocks for op in block.ops for region in op.regions]
    if too_deep := next((op for block in blocks for op in block.ops if op.regions), None):
        what = f"loops and branches are nested more than {MAX_NESTING} deep here, once calls are inlined"
        raise CompileError(too_deep.loc.explain(what))


def _check_chains(kernel: Kernel) -> None:
    chain_length: dict[Value, int] = {}
    for op in kernel.body.walk():
        length = 1 + max((chain_length.get(operand, 0) for operand in op.operands), default=0)
        if length > LONGEST_CHAIN:
            what = f"this ends a chain of more than {LONGEST_CHAIN:,} operations that each need the one before"
            raise CompileError(op.loc.explain(what, "Is a long loop unrolled? Use `range` for `tl.static_range`."))
        chain_length.update(dict.fromkeys(op.results, length))
