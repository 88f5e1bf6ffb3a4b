"""Interchanges a `for` or an `if` with the loops over its tiles, by marking it *lazy*.

A lazy loop is treated like an elementwise op. It runs inside the strip loop of whatever uses its results, so the values
that it carries stay in registers throughout. That is how a matrix product keeps its sums in registers for all of K.

    total = for (sums) { yield sums + load(row) }; store(out, total)
    ->  for each strip: { for (sums in registers) { ... }; store }

This is sound when the loop has no effects, and each element depends only on its own past: the loop reads its carried
tiles at no index but the one being computed. `schedule/carried_tiles.py` deals with all other loops.
"""

from tritonrv.compiler.analysis.dot_operands import operands_to_pack
from tritonrv.compiler.analysis.expressions import variables_of
from tritonrv.compiler.analysis.indexing import Indexer
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel, Op
from tritonrv.machine.cost_model import MAX_REPEATED_OPS


def mark_lazy_loops(kernel: Kernel) -> Kernel:
    """Changes the kernel in place. Inner loops come first, since a loop can be lazy only if those inside it are."""
    unmarked = [op for op in kernel.body.find(ops.Control) if not op.lazy]
    candidates = [op for op in unmarked if any(result.shape for result in op.results)]
    if not candidates:
        return kernel
    indexer = Indexer(kernel)
    for op in reversed(candidates):
        if _holds_only_lazy_ops(op):
            # The analysis follows elements through a loop only if it is lazy, so the mark is made on trial.
            op.lazy = True
            indexer.refresh(op)
            op.lazy = _elements_are_independent(op, indexer)
            indexer.refresh(op)
    return kernel


def _holds_only_lazy_ops(control: ops.Control) -> bool:
    shapes = {result.shape for result in control.results if result.shape}
    if isinstance(control, ops.While) or len(shapes) > 1 or control.has_effects():
        return False
    return all(_can_be_lazy(op) for region in control.regions for op in region.walk())


def _can_be_lazy(op: Op) -> bool:
    if isinstance(op, (ops.Combining, ops.Buffer, ops.While)):
        return False
    if isinstance(op, ops.Reshape):
        return bool(op.result.shape)
    if isinstance(op, ops.Control):
        return op.lazy or not any(value.shape for value in op.operands + op.results)
    return True


def _elements_are_independent(control: ops.Control, indexer: Indexer) -> bool:
    own_index = indexer.identity(next(result.shape for result in control.results if result.shape))
    carried = {arg for region in control.regions for arg in region.args}
    repeated_ops = 0
    for value, index in indexer.reach_within(control, own_index):
        if not value.shape or not indexer.is_inside(value, control):
            continue
        lives_in_registers = value in carried or value.defined_by(ops.AnyDot, ops.Control)
        if lives_in_registers and index != own_index:
            return False
        dot = value.defined_by(ops.Dot)
        if dot and any(indexer.is_inside(operand, control) for operand in operands_to_pack(dot, indexer)):
            return False  # packing is a store, and a lazy loop can hold none
        # Nothing inside a lazy loop can be materialised, so a broadcast operand is computed again for each row.
        if value.defined_by(ops.FloatArithmetic) and variables_of(index) != variables_of(own_index):
            repeated_ops += 1
    return repeated_ops <= MAX_REPEATED_OPS
