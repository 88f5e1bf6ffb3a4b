"""Dead code elimination, at any level."""

import itertools

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value


def incoming_values(kernel: Kernel) -> dict[Value, list[Value]]:
    """For each argument and result of a loop or a branch, the values that it may be handed, as a phi has them."""
    incoming: dict[Value, list[Value]] = {}
    for control in kernel.body.find(ops.Control):
        for target, source in control.flows():
            incoming.setdefault(target, []).append(source)
    return incoming


def remove_dead_code(kernel: Kernel) -> Kernel:
    """Drops, in place, each op that nothing needs, and each unused result of a `for` or an `if`."""
    _sweep(kernel.body, _find_live(kernel))
    return kernel


def _find_live(kernel: Kernel) -> set[Op | Value]:
    """Starts from the ops that have effects, and follows what each of them needs."""
    parent: dict[Op, Op] = {}
    incoming: dict[Value, list[Value]] = {}
    pending: list[Op | Value] = []
    for op in kernel.body.walk():
        if op.regions:
            parent.update((inner, op) for region in op.regions for inner in region.ops)
        if isinstance(op, (ops.For, ops.If)):
            for target, source in op.flows():
                incoming.setdefault(target, []).append(source)
        if op.has_own_effect:
            pending.append(op)

    live: set[Op | Value] = set()
    while pending:
        item = pending.pop()
        if item in live:
            continue
        live.add(item)
        if isinstance(item, Value):
            pending += incoming.get(item, ())
            if item.op:
                pending.append(item.op)
            continue
        if item in parent:
            pending.append(parent[item])
        # What a `for` or an `if` hands on is needed only if the value that receives it is.
        pending += item.bounds if isinstance(item, ops.For) else item.operands
        if not isinstance(item, (ops.For, ops.If)):
            for region in item.regions:
                pending += region.yields
    return live


def _sweep(block: Block, live: set[Op | Value]) -> None:
    block.ops = [op for op in block.ops if op in live]
    for op in block.ops:
        if isinstance(op, (ops.For, ops.If)):
            _drop_dead_results(op, live)
        for region in op.regions:
            _sweep(region, live)


def _drop_dead_results(op: ops.For | ops.If, live: set[Op | Value]) -> None:
    needed = [result in live for result in op.results]
    if isinstance(op, ops.For):
        needed = [is_needed or carried in live for is_needed, carried in zip(needed, op.carried, strict=True)]
        op.inits = list(itertools.compress(op.inits, needed))
        op.body.args[1:] = itertools.compress(op.carried, needed)
    op.results = list(itertools.compress(op.results, needed))
    for region in op.regions:
        region.yields = list(itertools.compress(region.yields, needed))
