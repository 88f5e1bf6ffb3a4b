"""Reads a scalar once for a row of programs, if they all read it from the same place and none can change it.

    for program { stride = load(p); ... }    ->    stride = load(p); for program { ... }

What depends only on such a scalar then leaves the grid's loop too, and so does its check against overflow. The rewrite
is sound because the grid's loop runs at least once, the load stands in no branch or other loop, and no access that
writes can point into the same memory.
"""

from tritonrv.compiler.analysis.pointers import Aliasing
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel
from tritonrv.compiler.ir.simplify import simplify
from tritonrv.compiler.options import Options


def hoist_invariant_loads(kernel: Kernel, options: Options) -> Kernel:
    """Changes the kernel in place, and returns a simplified copy if anything was hoisted."""
    if not kernel.body.ops:
        return kernel  # the kernel has no effect, so nothing is left of it
    # These are the two loops that `grid.py` made.
    (rows,) = (op for op in kernel.body.ops if isinstance(op, ops.While))
    programs = next(op for op in rows.body.ops if isinstance(op, ops.For))
    candidates = _invariant_scalar_loads(programs)
    if not candidates:
        return kernel
    aliasing = Aliasing(kernel, options.overlapping)
    hoisted = dict.fromkeys(load for load in candidates if not aliasing.aliasing_writes(load))
    programs.body.ops = [op for op in programs.body.ops if op not in hoisted]
    position = rows.body.ops.index(programs)
    rows.body.ops[position:position] = hoisted
    return simplify(kernel)


def _invariant_scalar_loads(loop: ops.For) -> list[ops.Load]:
    varying = {*loop.body.args, *(result for op in loop.body.ops for result in op.results)}
    loads = []
    for op in loop.body.ops:
        if op.has_effects():
            break  # a later load may be safe only because an assert has passed
        if isinstance(op, ops.Load) and not op.result.shape and varying.isdisjoint(op.operands):
            loads.append(op)
    return loads
