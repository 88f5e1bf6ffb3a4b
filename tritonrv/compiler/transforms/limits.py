"""How much the compiler takes on, and the room that it needs in Python to do so."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tritonrv import forks
from tritonrv.compiler.ir.nodes import Kernel, Value
from tritonrv.errors import CompileError

MOST_NESTING = 64
LONGEST_CHAIN = 10_000  # of ops that each need the one before, once math functions are expanded
RECURSION_LIMIT = 12 * LONGEST_CHAIN

_lock = forks.Lock()
_before: list[tuple[int, bool]] = []  # an entry for each compile under way; the first has the settings to go back to


def check_limits(kernel: Kernel) -> Kernel:
    blocks = [kernel.body]
    for _ in range(MOST_NESTING):
        blocks = [region for block in blocks for op in block.ops for region in op.regions]
    if deep := next((op for block in blocks for op in block.ops if op.regions), None):
        what = f"loops and branches are nested more than {MOST_NESTING} deep here, once calls are inlined"
        raise CompileError(deep.loc.explain(what))
    chain: dict[Value, int] = {}
    for op in kernel.body.walk():
        length = 1 + max((chain.get(operand, 0) for operand in op.operands), default=0)
        if length > LONGEST_CHAIN:
            what = f"this ends a chain of more than {LONGEST_CHAIN:,} operations that each need the one before"
            raise CompileError(op.loc.explain(what, "Is a long loop unrolled? Use `range` for `tl.static_range`."))
        chain.update(dict.fromkeys(op.results, length))
    return kernel


@contextmanager
def room_to_compile() -> Iterator[None]:
    """Evaluating a tile recurses along its chain of ops, and makes many small objects of which none is garbage."""
    with _lock:
        _before.append((sys.getrecursionlimit(), gc.isenabled()))
        sys.setrecursionlimit(max(_before[0][0], RECURSION_LIMIT))
        gc.disable()
    try:
        yield
    finally:
        with _lock:
            limit, collecting = _before.pop()
            if not _before:
                sys.setrecursionlimit(limit)
                if collecting:
                    gc.enable()
