"""Unrolls each short loop that takes the fields of a record one at a time, so that their loads can form a group.

A sum over the last axis of an [N, 2] tile gives such a loop, and so do the taps of a pooling window:

    for k in 0, 1 { total += vload x + 4 k, stride 8 }    ->    total += vload x, stride 8
                                                                total += vload x + 4, stride 8

The loop's bounds are constants, and the copies of its body run in the order of its iterations, so nothing else changes.
"""

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.folding import fold, in_canonical_order
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import Rewriter
from tritonrv.compiler.rvv.access_groups import MAX_RECORD_LENGTH, find_groups, is_interleaved
from tritonrv.machine.cost_model import MAX_OPS_TO_UNROLL_FIELDS


def unroll_field_loops(kernel: Kernel) -> None:
    results: dict[Value, Value] = {}
    for block in kernel.body.blocks():
        new_ops: list[Op] = []
        for op in block.ops:
            unrolled = _unrolled(op) if isinstance(op, ops.For) else None
            if unrolled and _most_fields_in_a_group(unrolled) > _most_fields_in_a_group(op.regions[0]):
                new_ops += unrolled.ops
                # A loop may hand on the result of an earlier one, which is gone too.
                results.update(zip(op.results, [results.get(value, value) for value in unrolled.yields], strict=True))
            else:
                new_ops.append(op)
        block.ops = new_ops
    if results:
        kernel.body.replace_uses(results)


def _unrolled(loop: ops.For) -> Block | None:
    """All the iterations of a short innermost loop over interleaved data, as a block that yields the loop's results."""
    body, bounds = loop.body, [bound.constant for bound in loop.bounds]
    if None in bounds or any(op.regions for op in body.ops) or not any(map(is_interleaved, body.ops)):
        return None
    start, stop, step = bounds
    if step <= 0 or stop - start > MAX_RECORD_LENGTH * step:
        return None
    counters = range(start, stop, step)
    if len(counters) * len(body.ops) > MAX_OPS_TO_UNROLL_FIELDS:
        return None

    b = Rewriter(Block(), loop.loc, _fold_scalar)
    b.new.update((value, value) for value in loop.captures())
    carried = loop.inits
    for counter in counters:
        carried = b.inline(body, [b.const(counter, loop.counter.dtype), *carried])
    b.block.yields = carried
    return b.block


def _fold_scalar(b: Rewriter, op: Op, operands: list[Value]) -> Value | None:
    """The counter is a constant in each copy, and folding makes its part of each address one too."""
    if not isinstance(op, (ops.IntegerBinary, ops.SExt, ops.ZExt, ops.Trunc)) or op.result.is_vector:
        return None
    operands = in_canonical_order(op.name, operands)
    folded = fold(op.name, operands, op.result.dtype, op.attrs)
    if folded is None:
        return b.copy(op, operands).result
    return folded if isinstance(folded, Value) else b.const(folded, op.result.dtype)


def _most_fields_in_a_group(block: Block) -> int:
    loads = [{member.position for member in group} for group in find_groups(block, ops.VLoad)]
    stores = [{member.position for member in group} for group in find_groups(block, ops.VStore)]
    return max(map(len, loads + stores), default=0)
