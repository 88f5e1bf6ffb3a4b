"""Reads a scalar once for each row of the grid, and not once for each program, if no program can change it.

    for program { stride = load(p); ... }    ->    stride = load(p); for program { ... }

What depends only on such a scalar then leaves the loop over programs too, and so does its check against overflow. The
rewrite is sound because that loop runs at least once, the load stands in no branch or other loop, no op with an effect
comes before it, and no access that writes can point into the same memory.

The pass makes one sweep, so a load whose address comes from another load stays where it is.
"""

from tritonrv.compiler.analysis.pointers import Aliasing
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel, Op
from tritonrv.compiler.ir.simplify import simplify
from tritonrv.compiler.options import Options


def hoist_invariant_loads(kernel: Kernel, options: Options) -> Kernel:
    """Changes the kernel in place, and returns a simplified copy if anything was hoisted."""
    if not kernel.body.ops:
        return kernel  # the kernel has no effect, so nothing is left of it
    # `grid.py` made these two loops. No other loop can stand beside them, as an op with regions is never hoisted.
    (row_loop,) = (op for op in kernel.body.ops if isinstance(op, ops.While))
    program_loop = next(op for op in row_loop.body.ops if isinstance(op, ops.For))
    candidates = _invariant_scalar_loads(program_loop)
    if not candidates:
        return kernel
    aliasing = Aliasing(kernel, options.overlapping)
    hoisted: list[Op] = [load for load in candidates if not aliasing.aliasing_writes(load)]
    if not hoisted:
        return kernel
    for load in hoisted:
        program_loop.body.ops.remove(load)
    position = row_loop.body.ops.index(program_loop)
    row_loop.body.ops[position:position] = hoisted
    return simplify(kernel)


def _invariant_scalar_loads(loop: ops.For) -> list[ops.Load]:
    varying = {*loop.body.args, *(result for op in loop.body.ops for result in op.results)}
    loads = []
    for op in loop.body.ops:
        if op.has_effects():
            break  # Any effect ends the search, even a store. An assert, for one, may be what makes a later load safe.
        if isinstance(op, ops.Load) and not op.result.shape and varying.isdisjoint(op.operands):
            loads.append(op)
    return loads
