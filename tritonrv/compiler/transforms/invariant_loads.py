"""Reads a scalar once for a run of programs, if they all read it from the same place and none can change it.

    for program { stride = load(p); ... }    ->    stride = load(p); for program { ... }

What depends only on such a scalar then leaves the grid's loop too, the test of `overflow/` among it. The rewrite is
sound because the grid's loop runs at least once, the load stands in no branch or other loop, and no access that writes
can point into the same memory.
"""

from tritonrv.compiler.analysis.aliasing import Aliasing
from tritonrv.compiler.analysis.indexing import Indexer
from tritonrv.compiler.ir.nodes import Kernel, Op
from tritonrv.compiler.ir.simplify import simplify
from tritonrv.compiler.options import Options


def hoist_invariant_loads(kernel: Kernel, options: Options) -> Kernel:
    """The old kernel is used up."""
    if not kernel.body.ops:
        return kernel  # the kernel has no effect, so nothing is left of it
    (rows,) = (op for op in kernel.body.ops if op.name == "while")
    row = rows.regions[1]
    programs = next(op for op in row.ops if op.name == "for")
    (program,) = programs.regions
    varying = {*program.args, *(result for op in program.ops for result in op.results)}
    candidates: list[Op] = []
    for op in program.ops:
        if op.has_effects():
            break  # a later load may be safe only because an assert has passed
        if op.name == "load" and not op.result.shape and varying.isdisjoint(op.operands):
            candidates.append(op)
    if not candidates:
        return kernel
    aliasing = Aliasing(kernel, options, Indexer(kernel))
    hoisted = dict.fromkeys(load for load in candidates if not aliasing.writes_near(load))
    program.ops = [op for op in program.ops if op not in hoisted]
    at = row.ops.index(programs)
    row.ops[at:at] = hoisted
    return simplify(kernel)
